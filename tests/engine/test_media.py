"""Images and files cost what providers charge for them, whatever the length of their base64."""

import base64
import struct
import zlib
from io import BytesIO

import pytest
from pypdf import PdfWriter
from support import user
from support.providers import PROVIDERS, png

from memfold.engine.formats.messages import cost

URL = "https://example.com/box.png"


def encoded(data):
    return base64.b64encode(data).decode()


def chat(url, **more):
    return {"type": "image_url", "image_url": {"url": url, **more}}


def anthropic(data, kind="image"):
    return {"type": kind, "source": {"type": "base64", "data": data}}


def pdf(pages, **encryption):
    writer, file = PdfWriter(), BytesIO()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    if encryption:
        writer.encrypt(algorithm="AES-256", **encryption)
    writer.write(file)
    return file.getvalue()


def compressed_pdf(pages):
    """With its list of pages in an object stream, as most programs write it."""
    kids = b" ".join(b"%d 0 R" % (3 + page) for page in range(pages))
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Count %d/Kids[%b]>>" % (pages, kids)]
    objects += [b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]>>"] * pages
    count = len(objects)
    index = b"".join(b"%d %d " % (n + 1, sum(map(len, objects[:n]))) for n in range(count))
    packed = zlib.compress(index + b"".join(objects))
    stream = b"%d 0 obj\n<<%b/Length %d>>\nstream\n%b\nendstream\nendobj\n"
    fields = b"/Type/ObjStm/N %d/First %d/Filter/FlateDecode" % (count, len(index))
    body = b"%PDF-1.5\n" + stream % (count + 1, fields, len(packed), packed)
    rows = [(0, 0, 0), *((2, count + 1, n) for n in range(count)), (1, 9, 0), (1, len(body), 0)]
    table = b"".join(struct.pack(">BIH", *row) for row in rows)
    fields = b"/Type/XRef/Size %d/W[1 4 2]/Root 1 0 R" % len(rows)
    return body + stream % (count + 2, fields, len(table), table) + b"startxref\n%d\n%%%%EOF\n" % len(body)


JPEG = b"\xff\xd8\xff\xe0\x00\x04..\xff\xc0\x00\x11\x08" + struct.pack(">HH", 300, 500) + bytes(9)
GIF = b"GIF89a" + struct.pack("<HH", 500, 300) + bytes(9)
WEBP = b"RIFF....WEBPVP8X" + bytes(8) + (499).to_bytes(3, "little") + (299).to_bytes(3, "little") + bytes(9)
PRICES = {
    "square": (chat(f"data:image/png;base64,{png(1024, 1024)}"), 765),
    "tall": (chat(f"data:image/png;base64,{png(2048, 4096)}"), 1105),
    "low detail": (chat(URL, detail="low"), 85),
    "by address": ({"type": "input_image", "image_url": URL}, 765),
    "by area": (anthropic(png(1000, 1000, 56_000)), 1296),
    "jpeg": (anthropic(encoded(JPEG)), 198),
    "gif": (anthropic(encoded(GIF)), 198),
    "webp": (anthropic(encoded(WEBP)), 198),
    "unreadable": (anthropic(encoded(JPEG[:9])), 2494),
    "large": (anthropic(png(4032, 3024)), 4784),
    "long": (anthropic(png(5152, 560)), 920),
    "pdf": (anthropic(encoded(pdf(3)), "document"), 6000),
    "compressed pdf": (anthropic(encoded(compressed_pdf(36)), "document"), 72_000),
    "pdf that forbids edits": (anthropic(encoded(pdf(3, user_password="", owner_password="x")), "document"), 6000),
    "pdf with a password": (anthropic(encoded(pdf(3, user_password="x")), "document"), 2000),
    "damaged pdf": (anthropic(encoded(pdf(3)[:200]), "document"), 2000),
}


@pytest.mark.parametrize("name", PRICES)
def test_a_part_has_its_providers_price(name):
    part, tokens = PRICES[name]
    assert cost(user([part])) - cost(user([])) == tokens


@pytest.mark.parametrize("form", PROVIDERS)
def test_a_photo_in_the_newest_turn_is_sent_with_no_setting(memory, form):
    provider = PROVIDERS[form]()
    provider.picture = lambda: png(1600, 1200, 56_000)
    asked = provider.question("Is this box damaged?", image=True)
    memory.session("s").append(asked)
    assert memory.session("s").context(4000).messages == [asked]


def test_images_by_address_that_do_not_fit_give_way_before_the_question(memory):
    question = {"type": "text", "text": "Which box is damaged?"}
    memory.session("s").append(user([*[chat(URL)] * 20, question]))
    context = memory.session("s").context(4000)
    parts = context.messages[-1]["content"]
    assert question in parts
    assert 0 < parts.count(chat(URL)) * 765 <= context.tokens <= 4000
