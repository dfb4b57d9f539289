"""What the tests have the application do."""

import datetime
import signal
import threading
from decimal import Decimal
from pprint import pprint

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, Permission, User
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.db import IntegrityError, transaction
from django.db.models import Count, F, Sum
from django.test import Client
from django.utils import timezone

from .models import Author, Book


def set_up() -> None:
    call_command("migrate", "shop", "0001")
    for app in ["admin", "auth", "contenttypes", "sessions", "flatpages", "redirects", "sites"]:
        call_command("migrate", app)
    User.objects.create_superuser("Root", password="secret")
    Group.objects.create(name="Readers").permissions.set(Permission.objects.filter(codename__startswith="view"))


def logged_in() -> Client:
    client = Client()
    assert client.login(username="Root", password="secret")
    return client


def work() -> None:
    """Writes until it is told to stop, and says when it has begun."""
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    client = logged_in()
    group = Group.objects.get()
    first = Author.objects.count()
    for n in range(first, first + 100_000):
        with transaction.atomic():
            profile = {"tier": n % 3, "tags": ["é", n]}
            author = Author.objects.create(name=f"Ada {n}", is_active=n % 2 == 0, profile=profile)
            day = datetime.date(2020, 1, 1) + datetime.timedelta(n)
            book = Book.objects.create(author=author, title=f"Größe {n}", price=Decimal("9.50"), pages=n, published=day)
            book.readers.add(group)
            Book.objects.filter(pages=n - 1).update(price=F("price") + 1, summary="It's Dearer")
        if n % 4 == 3:
            assert client.post(f"/admin/shop/book/{book.pk}/delete/", {"post": "yes"}).status_code == 302
        if n == first + 8:
            print("working", flush=True)
        if stop.wait(0.05 if n > first + 8 else 0):
            return


def is_refused(**values: object) -> bool:
    try:
        with transaction.atomic():
            Book.objects.update(**values)
    except IntegrityError:
        return True
    raise AssertionError(f"{values} was taken")


def answer() -> None:
    authors = Author.objects.order_by("pk")
    books = Book.objects.order_by("pk")
    for rows in [
        authors.values_list(),
        books.values_list(),
        authors.filter(is_active=True, profile__tier=1, joined__lt=timezone.now()).values_list("name"),
        authors.filter(profile__has_key="tags").annotate(books=Count("book")).values_list("books"),
        authors.filter(name="ada 2").values_list("name"),
        authors.filter(name__startswith="ada").values_list("name"),
        books.filter(summary__icontains="dearer", readers__name="Readers").values_list("title"),
        books.filter(published__year=2020).aggregate(Sum("price")).items(),
        LogEntry.objects.order_by("pk").values_list("action_time", "user__username", "content_type__model"),
        Permission.objects.filter(group__name="Readers").order_by("pk").values_list("codename"),
        [Session.objects.filter(expire_date__gt=timezone.now()).count()],
        [is_refused(price=-1), is_refused(title="Same", published=datetime.date(2000, 1, 1))],
    ]:
        pprint(list(rows))  # It sorts the keys of a document, as jsonb does in its own way.
    # Logging in writes, which must leave no trace in a database that is about to be compared.
    with transaction.atomic():
        print(logged_in().get("/admin/shop/book/", {"q": "ada"}).content.count(b"action-select"))
        transaction.set_rollback(True)
