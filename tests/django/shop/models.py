"""As they are after the first migration."""

import uuid

from django.contrib.auth.models import Group
from django.db import models


class Author(models.Model):
    name = models.CharField(max_length=60, unique=True)
    is_active = models.BooleanField(default=True)
    joined = models.DateTimeField(auto_now_add=True)
    profile = models.JSONField(default=dict)
    token = models.UUIDField(default=uuid.uuid4)


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE)
    title = models.CharField(max_length=100)
    summary = models.TextField(blank=True)
    price = models.DecimalField(max_digits=7, decimal_places=2)
    pages = models.PositiveIntegerField()
    published = models.DateField()
    readers = models.ManyToManyField(Group)

    class Meta:
        indexes = (models.Index(fields=["published"], name="by_day"),)
        constraints = (
            models.UniqueConstraint(fields=["title", "published"], name="one_edition"),
            models.CheckConstraint(condition=models.Q(price__gte=0), name="not_given_away"),
        )
