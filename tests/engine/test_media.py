"""Images and files cost what providers charge for them, whatever the length of their base64."""

import base64
import struct

import pytest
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


JPEG = b"\xff\xd8\xff\xe0\x00\x04..\xff\xc0\x00\x11\x08" + struct.pack(">HH", 300, 500) + bytes(9)
GIF = b"GIF89a" + struct.pack("<HH", 500, 300) + bytes(9)
WEBP = b"RIFF....WEBPVP8X" + bytes(8) + (499).to_bytes(3, "little") + (299).to_bytes(3, "little") + bytes(9)
PDF = b"%PDF-1.4 /Type /Pages " + b"<< /Type /Page >> " * 3
PRICES = {
    "square": (chat(f"data:image/png;base64,{png(1024, 1024)}"), 765),
    "tall": (chat(f"data:image/png;base64,{png(2048, 4096)}"), 1105),
    "low detail": (chat(URL, detail="low"), 85),
    "by address": ({"type": "input_image", "image_url": URL}, 765),
    "by area": (anthropic(png(1000, 1000, 56_000)), 1334),
    "jpeg": (anthropic(encoded(JPEG)), 200),
    "gif": (anthropic(encoded(GIF)), 200),
    "webp": (anthropic(encoded(WEBP)), 200),
    "unreadable": (anthropic(encoded(JPEG[:9])), 1600),
    "pdf": (anthropic(encoded(PDF), "document"), 6000),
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
