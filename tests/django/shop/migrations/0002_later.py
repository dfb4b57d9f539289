from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"),)
    operations = (
        migrations.RemoveConstraint("book", "one_edition"),
        migrations.RemoveConstraint("book", "not_given_away"),
        migrations.RemoveIndex("book", "by_day"),
        migrations.AlterField("book", "title", models.CharField(max_length=200)),
        migrations.AlterField("book", "pages", models.BigIntegerField()),
        migrations.RenameField("book", "summary", "blurb"),
        migrations.AddField("author", "is_famous", models.BooleanField(default=False)),
    )
