"""A small shop on the database at DATABASE_URL. Besides Django's commands it takes `set-up`, `work` and `answer`."""

import os
import sys
from urllib.parse import unquote, urlsplit

import django
import pymysql
from django.conf import settings
from django.core.management import execute_from_command_line

pymysql.install_as_MySQLdb()
url = urlsplit(os.environ["DATABASE_URL"])
contrib = ["admin", "auth", "contenttypes", "sessions", "messages", "sites", "flatpages", "redirects"]
settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF="shop.admin",
    SITE_ID=1,
    STATIC_URL="/static/",
    USE_TZ=True,
    TIME_ZONE="UTC",
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    INSTALLED_APPS=[*(f"django.contrib.{name}" for name in contrib), "shop"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends." + ("mysql" if url.scheme == "mysql" else "postgresql"),
            "NAME": url.path[1:],
            "USER": url.username,
            "PASSWORD": unquote(url.password or ""),
            "HOST": url.hostname,
            "PORT": url.port,
        }
    },
)
django.setup()

from shop import scenes

own = {"set-up": scenes.set_up, "work": scenes.work, "answer": scenes.answer}
own.get(sys.argv[1], execute_from_command_line)()
