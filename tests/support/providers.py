"""Stand-ins for providers: each writes replies in its form, and refuses a request as its types and documents say.

What they sign carries its own checksum, so a stored request can be checked alone. They use nothing of memfold.
"""

import base64
import hashlib
import json
import random
import re
import struct
import zlib
from itertools import count, groupby

from anthropic.types import MessageParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam

from support.request_types import conforms


class Refused(AssertionError):
    pass


def require(condition, reason, item=""):
    if not condition:
        raise Refused(f"{reason}: {str(item)[:600]}")


def digest(*data):
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def png(width, height, size=0):
    """As base64, with about `size` bytes of noise in a private chunk."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows = zlib.compress(bytes((1 + (width + 7) // 8) * height))
    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)), chunk(b"IDAT", rows)]
    chunks += [chunk(b"noIs", random.Random(size).randbytes(size)), chunk(b"IEND", b"")]
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode()


def check_image(source):
    if not source.startswith("https://"):
        data = source.removeprefix("data:image/png;base64,")
        require(re.fullmatch("[A-Za-z0-9+/]+=*", data) and b"IEND" in base64.b64decode(data)[-8:], "broken image", data)


def check_sealed(text, *bound):
    require(text and text[:16] == digest(text[16:], *bound), "altered or missing signature", text)


def check_arguments(text):
    try:
        json.loads(text)
    except ValueError:
        require(False, "arguments are not JSON", text)


def parts_of(content):
    return content if isinstance(content, list) else []


class Provider:
    """`reply(request, calls)` gives a reply's messages, and a function from a text to the result of each call."""

    def __init__(self, seed=0):
        self.rng, self.numbers = random.Random(seed), count()

    def sealed(self, *bound):
        size = self.rng.choices([90, 300, 7000], [16, 8, 1])[0]
        noise = base64.b64encode(self.rng.randbytes(size)).decode()
        return digest(noise, *bound) + noise

    def picture(self):
        return png(400, 300, self.rng.choice([200, 56_000]))

    def arguments(self):
        return {"number": next(self.numbers), "note": "check the label " * self.rng.choices([1, 60], [9, 1])[0]}

    def gathered(self, results):
        return results


class Chat(Provider):
    """Chat completions with Gemini's thought signatures."""

    def question(self, text, image):
        parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{self.picture()}"}}]
        return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if image else text}

    def reply(self, request, calls):
        made = [
            {
                "id": f"call_{next(self.numbers)}",
                "type": "function",
                "function": {"name": "track", "arguments": json.dumps(self.arguments())},
            }
            for _ in range(calls)
        ]
        message = {"role": "assistant", "content": None, "tool_calls": made}
        if not made:
            return [{"role": "assistant", "content": "It is on its way."}], []
        self.sign(message)
        return [message], [
            lambda text, id=call["id"]: {"role": "tool", "tool_call_id": id, "content": text} for call in made
        ]

    def sign(self, message):
        self.latest = self.sealed()
        message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": self.latest}}

    def unsigned(self, message):
        first, *others = message["tool_calls"]
        check_sealed(first.get("extra_content", {}).get("google", {}).get("thought_signature"))
        return message | {"tool_calls": [{key: first[key] for key in first if key != "extra_content"}, *others]}

    def check(self, request):
        waiting = set()
        for message in request:
            message = self.unsigned(message) if message.get("tool_calls") else message
            require(conforms(message, ChatCompletionMessageParam), "not a chat message", message)
            require(message.get("content") or message.get("tool_calls"), "empty message", message)
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "result without its call", message)
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "call without its result", waiting)
            for call in message.get("tool_calls", []):
                check_arguments(call["function"]["arguments"])
                waiting.add(call["id"])
            for part in parts_of(message.get("content")):
                if part["type"] == "image_url":
                    check_image(part["image_url"]["url"])
        require(not waiting, "call without its result", waiting)


class OpenRouter(Chat):
    def sign(self, message):
        text = "The label should say where it went. " * self.rng.randint(1, 12)
        self.latest = self.sealed(text)
        message["reasoning_details"] = [{"type": "reasoning.text", "text": text, "signature": self.latest}]

    def unsigned(self, message):
        for detail in message.get("reasoning_details") or [{}]:
            check_sealed(detail.get("signature"), detail.get("text"))
        return {key: value for key, value in message.items() if key != "reasoning_details"}


class Responses(Provider):
    """With `store=false`. An item's id names the reasoning that led to it."""

    kinds = ["function"] * 8 + ["custom_tool", "computer", "shell", "local_shell", "apply_patch", "tool_search"]

    def question(self, text, image):
        parts = [{"type": "input_image", "detail": "auto", "image_url": f"data:image/png;base64,{self.picture()}"}]
        return {"role": "user", "content": [{"type": "input_text", "text": text}, *parts] if image else text}

    def reply(self, request, calls):
        number, self.latest = next(self.numbers), self.sealed()
        items = [{"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": self.latest}]
        if self.rng.random() < 0.05:
            items.insert(0, {"type": "compaction", "id": f"cmp_{number}", "encrypted_content": self.sealed()})
        if self.rng.random() < 0.1:
            action = {"type": "search", "query": "depots"}
            items.append({"type": "web_search_call", "id": f"ws_rs_{number}", "status": "completed", "action": action})
        if not calls:
            text = [{"type": "output_text", "text": "It is on its way.", "annotations": []}]
            said = {"type": "message", "role": "assistant", "status": "completed", "content": text}
            return [*items, said | {"id": f"msg_rs_{number}"}], []
        pairs = [self.call(self.rng.choice(self.kinds), f"c{index}_rs_{number}") for index in range(calls)]
        return [*items, *(call for call, _ in pairs)], [answer for _, answer in pairs]

    def call(self, kind, id):
        call_id = f"call_{next(self.numbers)}"
        call = {"type": f"{kind}_call", "id": id, "call_id": call_id, "status": "completed"}
        result = {"type": f"{kind}_call_output", "call_id": call_id}
        match kind:
            case "function":
                call |= {"name": "track", "arguments": json.dumps(self.arguments())}
            case "custom_tool":
                del call["status"]
                call |= {"name": "sql", "input": "select 1"}
            case "computer":
                screen = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{self.picture()}"}
                call |= {"action": {"type": "screenshot"}, "pending_safety_checks": []}
                return call, lambda _: result | {"output": screen}
            case "shell":
                ended = {"stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
                call |= {"action": {"commands": ["ls"]}}
                return call, lambda text: result | {"output": [ended | {"stdout": text}]}
            case "local_shell":
                call |= {"action": {"type": "exec", "command": ["ls"], "env": {}}}
                result = {"type": result["type"], "id": call_id}
            case "apply_patch":
                call |= {"operation": {"type": "create_file", "path": "a.txt", "diff": "+a line\n" * 40}}
                result |= {"status": "completed"}
            case "tool_search":
                call |= {"arguments": {"query": "parcels"}, "execution": "client"}
                return call, lambda _: result | {"type": "tool_search_output", "execution": "client", "tools": []}
        return call, lambda text: result | {"output": text}

    def check(self, request):
        waiting, reasoned = {}, set()
        for item, following in zip(request, [*request[1:], {}], strict=True):
            kind, id = item.get("type", "message"), item.get("id") or ""
            if kind == "local_shell_call_output":  # The guide has `call_id`, and the SDK's type has `id`.
                item = {key: value for key, value in item.items() if key != "call_id"}
            require(conforms(item, ResponseInputItemParam), "not a Responses item", item)
            if kind in ("reasoning", "compaction"):
                check_sealed(item.get("encrypted_content"))
            if kind == "reasoning":
                require(following.get("id", "").endswith(f"_{id}"), "reasoning without its following item", item)
                reasoned.add(id)
            elif "_rs_" in id:
                require(id.partition("_")[2] in reasoned, "item without its reasoning", item)
            if kind.endswith("_output"):
                called = waiting.pop(item.get("call_id", id), "")
                require(called and kind.startswith(called.removesuffix("_call")), "result without its call", item)
            elif "call_id" in item:
                waiting[item["call_id"]] = kind
                if kind == "function_call":
                    check_arguments(item["arguments"])
            for part in [*parts_of(item.get("content")), item.get("output")]:
                if isinstance(part, dict) and "image_url" in part:
                    check_image(part["image_url"])
        require(not waiting, "call without its result", waiting)


class Anthropic(Provider):
    """With the check of a thinking block's prefix, which takes in the system prompt."""

    def image(self):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": self.picture()}}

    def question(self, text, image):
        return {"role": "user", "content": [self.image(), {"type": "text", "text": text}] if image else text}

    def reply(self, request, calls, server_tools=True):
        text = "The label should say where it went. " * self.rng.randint(1, 4)
        self.latest = self.sealed(request, text)
        blocks = [{"type": "thinking", "thinking": text, "signature": self.latest}]
        if self.rng.random() < 0.1:
            blocks.append({"type": "redacted_thinking", "data": self.sealed(request)})
        if server_tools and self.rng.random() < 0.1:
            id, page = f"srvtoolu_{next(self.numbers)}", {"title": "Depots", "url": "https://example.com/depots"}
            found = [page | {"type": "web_search_result", "encrypted_content": self.sealed()}]
            cited = page | {
                "type": "web_search_result_location",
                "cited_text": "Open",
                "encrypted_index": self.sealed(),
            }
            blocks += [
                {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "depots"}},
                {"type": "web_search_tool_result", "tool_use_id": id, "content": found},
                {"type": "text", "text": "The depot is open.", "citations": [cited]},
            ]
        uses = [
            {"type": "tool_use", "id": f"toolu_{next(self.numbers)}", "name": "track", "input": self.arguments()}
            for _ in range(calls)
        ]
        message = {"role": "assistant", "content": blocks + (uses or [{"type": "text", "text": "It is on its way."}])}
        return [message], [lambda text, id=use["id"]: self.result(id, text) for use in uses]

    def result(self, id, text):
        content = [{"type": "text", "text": text}, self.image()] if self.rng.random() < 0.05 else text
        return {"type": "tool_result", "tool_use_id": id, "content": content}

    def gathered(self, results):
        return [{"role": "user", "content": results}] if results else []

    def check(self, request):
        for index, message in enumerate(request):
            require(conforms(message, MessageParam) or message["role"] == "system", "not a message", message)
            require(message["content"], "empty message", message)
            for block in parts_of(message["content"]):
                self.check_block(block, request[:index])
        turns = groupby((each for each in request if each["role"] != "system"), lambda message: message["role"])
        waiting = []
        for _, same in turns:  # The API joins consecutive messages of one role.
            blocks = [block for each in same for block in parts_of(each["content"]) or [{"type": "text"}]]
            answered = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
            first = [block.get("tool_use_id", "") for block in blocks[: len(waiting)]]
            require(sorted(answered) == sorted(first) == sorted(waiting), "results must follow their calls", waiting)
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            ran = [block["id"] for block in blocks if block["type"] == "server_tool_use"]
            found = [block["tool_use_id"] for block in blocks if block["type"] == "web_search_tool_result"]
            require(ran == found, "server tool without its result", ran)
        require(not waiting, "results must follow their calls", waiting)

    def check_block(self, block, prefix):
        match block["type"]:
            case "thinking" | "redacted_thinking":
                seal = block.get("signature") or block["data"]
                text = [block["thinking"]] if "thinking" in block else []
                require(seal[:16] == digest(seal[16:], prefix, *text), "bound to a different conversation", block)
            case "text":
                require(block["text"].strip(), "blank text", block)
                for citation in block.get("citations") or []:
                    check_sealed(citation["encrypted_index"])
            case "web_search_result":
                check_sealed(block["encrypted_content"])
            case "image":
                check_image(block["source"].get("data") or block["source"]["url"])
        for inner in parts_of(block.get("content")):
            self.check_block(inner, prefix)


PROVIDERS = {"gemini": Chat, "openrouter": OpenRouter, "responses": Responses, "anthropic": Anthropic}
QUESTIONS = ["Where is the parcel for Halvorsen?", "Which depot has the boiler parts?", "When does the van leave?"]


def output(rng):
    return "scanned at the depot and sent on. " * rng.choices([1, 5, 20, 900], [12, 12, 4, 1])[0]


def play(provider, session, steps, budget, queries=False):
    """A tool loop. Yields each request, and the signature of the reply before it if that made calls."""
    rng, latest, query = provider.rng, None, None
    session.append({"role": "system", "content": "You track parcels for a depot."})
    for _ in range(steps):
        if not latest:
            query = rng.choice(QUESTIONS)
            session.append(provider.question(query, image=rng.random() < 0.3))
        elif rng.random() < 0.1:
            query = rng.choice(QUESTIONS)
        context = session.context(budget, query=query if queries else None)
        assert context.tokens <= budget
        yield context.messages, latest
        said, answers = provider.reply(context.messages, rng.choices([0, 1, 2, 4], [2, 10, 2, 1])[0])
        results = [answer(output(rng)) for answer in answers if rng.random() > 0.1]
        session.extend([*said, *provider.gathered(results)])
        latest = provider.latest if answers else None
