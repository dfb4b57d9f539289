import uuid

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = (("auth", "0012_alter_user_first_name_max_length"),)

    operations = (
        migrations.CreateModel(
            name="Author",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=60, unique=True)),
                ("is_active", models.BooleanField(default=True)),
                ("joined", models.DateTimeField(auto_now_add=True)),
                ("profile", models.JSONField(default=dict)),
                ("token", models.UUIDField(default=uuid.uuid4)),
            ],
        ),
        migrations.CreateModel(
            name="Book",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("title", models.CharField(max_length=100)),
                ("summary", models.TextField(blank=True)),
                ("price", models.DecimalField(decimal_places=2, max_digits=7)),
                ("pages", models.PositiveIntegerField()),
                ("published", models.DateField()),
                ("author", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="shop.author")),
                ("readers", models.ManyToManyField(to="auth.group")),
            ],
            options={
                "indexes": [models.Index(fields=["published"], name="by_day")],
                "constraints": [
                    models.UniqueConstraint(fields=("title", "published"), name="one_edition"),
                    models.CheckConstraint(condition=models.Q(("price__gte", 0)), name="not_given_away"),
                ],
            },
        ),
    )
