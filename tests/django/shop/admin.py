from django.contrib import admin
from django.urls import path

from .models import Book

admin.site.register(Book, search_fields=["title", "author__name"])
urlpatterns = [path("admin/", admin.site.urls)]
