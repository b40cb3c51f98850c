import pytest

from protos.errors import InvalidInput
from protos.sites import registrable_domain


@pytest.mark.parametrize(
    ("text", "site"),
    [
        (" news.example\n", "news.example"),
        ("//cdn.news.example/x", "news.example"),
        ("news.example/go?to=https://other.example", "news.example"),
        ("HTTPS://other.example:pw@WWW.NEWS.EXAMPLE:443/", "news.example"),
        ("https://news.example\\@other.example/", "news.example"),
        ("my_host.news.example", "news.example"),
        ("\uff4e\uff45\uff57\uff53\u3002example", "news.example"),
        ("www.bu\u0308cher.example", "xn--bcher-kva.example"),
        ("www.XN--BCHER-KVA.example", "xn--bcher-kva.example"),
        ("www.食狮.公司.cn", "xn--85x722f.xn--55qx5d.cn"),
        ("a.b.c.kobe.jp", "b.c.kobe.jp"),
        ("www.city.kobe.jp", "city.kobe.jp"),
    ],
)
def test_every_spelling_gives_the_one_site(text, site):
    assert registrable_domain(text) == site == registrable_domain(site)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("https://", "no host"),
        ("github.io", "suffix"),
        ("https://[::1]:80/", "IP address"),
        ("10.0.0.0x1", "IP address"),
        ("two words.example", "not a domain name"),
        ("a..example", "not a domain name"),
        ("a\0b.example", "not a site"),
        ("a" * 64 + ".example", "not a domain name"),
        ("a." * 200 + "example", "not a domain name"),
        ("news.example:port", "not a site"),
    ],
)
def test_what_is_no_site_is_refused(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        registrable_domain(text)
