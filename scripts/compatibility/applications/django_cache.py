"""Tests Django's Redis cache backend, directly and through a cached view."""

import itertools
import sys
import time
from typing import Any

import django  # type: ignore[import-not-found, unused-ignore]
from django.conf import settings  # type: ignore[import-not-found, unused-ignore]
from django.core.cache import cache  # type: ignore[import-not-found, unused-ignore]
from django.http import HttpResponse  # type: ignore[import-not-found, unused-ignore]
from django.test import RequestFactory  # type: ignore[import-not-found, unused-ignore]
from django.views.decorators.cache import cache_page  # type: ignore[import-not-found, unused-ignore]


def main(url: str) -> None:
    backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url}
    settings.configure(CACHES={"default": backend}, ALLOWED_HOSTS=["testserver"])
    django.setup()

    cache.set_many({"number": 1, "record": {"tags": ["é", None]}})
    assert not cache.add("number", 5) and cache.incr("number", 2) == 3
    assert cache.get_many(["record", "absent"]) == {"record": {"tags": ["é", None]}}

    render_counter = itertools.count(1)
    view = cache_page(2)(lambda _: HttpResponse(str(next(render_counter))))

    def fetch_page() -> Any:
        return view(RequestFactory().get("/")).content

    assert [fetch_page(), fetch_page()] == [b"1", b"1"]
    time.sleep(2.1)
    assert fetch_page() == b"2"
    cache.clear()
    assert cache.get("number") is None
    print("a page was served from the cache, and rendered again once it had expired")


if __name__ == "__main__":
    main(sys.argv[1])
