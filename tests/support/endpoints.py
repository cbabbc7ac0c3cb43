"""Stand-ins for providers' compatible endpoints, each with the habits that its docs or its users' reports describe.

Each is an `answer` for `FakeModel`. None of them writes in a schema that it was neither held to nor shown.
"""

import json

from memfold.engine.tokens import estimate
from support.model import Raw, faithful

THOUGHT = 'The user wants {"chunk": ...}, so let me see.'


def refusal(message, status=400):
    return Raw(status, {"error": {"message": message, "type": "invalid_request_error"}})


def prompt_tokens(request):
    return sum(estimate(message["content"]) for message in request["messages"])


def reply(request, content, finish="stop", written=None, message=None, **usage):
    usage = {"prompt_tokens": prompt_tokens(request), "completion_tokens": written or estimate(content)} | usage
    message = {"role": "assistant", "content": content} | (message or {})
    return Raw(200, {"choices": [{"index": 0, "finish_reason": finish, "message": message}], "usage": usage})


def format_of(request):
    return request.get("response_format", {}).get("type")


def answer(request, *, held):
    if held:
        return json.dumps(faithful(request))
    if shown := request["messages"][0]["content"].partition("JSON schema:\n")[2]:
        return json.dumps(faithful(request | {"response_format": {"json_schema": {"schema": json.loads(shown)}}}))
    return json.dumps({"chunk": ["The invoices were moved."]})


def plain(request):
    return reply(request, answer(request, held=format_of(request) == "json_schema"))


def openai_reasoning(request, thinks=20_000):
    if "max_tokens" in request:
        return refusal("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    limit = request["max_completion_tokens"]
    details = {"reasoning_tokens": min(thinks, limit)}
    if limit <= thinks:
        return reply(request, "", "length", limit, completion_tokens_details=details)
    return reply(request, answer(request, held=True), written=thinks + 300, completion_tokens_details=details)


def azure(request):
    """An older deployment."""
    if "max_completion_tokens" in request:
        return refusal("Unrecognized request argument supplied: max_completion_tokens")
    if request["max_tokens"] > 4096:
        return refusal(f"max_tokens is too large: {request['max_tokens']}. This model supports at most 4096 tokens.")
    if "maxLength" in json.dumps(request["response_format"]):
        return refusal("Invalid schema for response_format 'summary': 'maxLength' is not permitted.")
    return plain(request)


def anthropic(request):
    return reply(request, f"Here is the summary:\n```json\n{answer(request, held=False)}\n```\nI kept it short.")


def gemini(request, thinks=7000):
    def invalid(message):
        return Raw(400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])

    if "store" in request:
        return invalid('Invalid JSON payload received. Unknown name "store": Cannot find field.')
    if "maxItems" in json.dumps(request["response_format"]):
        return invalid("Request contains an invalid argument.")
    read, limit = prompt_tokens(request), request["max_completion_tokens"]
    if limit <= thinks:
        return reply(request, '{"chunk": [', "length", 5, total_tokens=read + limit)
    return reply(request, answer(request, held=True), written=300, total_tokens=read + thinks + 300)


def deepseek(request, thinks=5000):
    if format_of(request) == "json_schema":
        return refusal("This response_format type is unavailable now")
    if format_of(request) == "json_object" and "json" not in str(request["messages"]).lower():
        return refusal("Prompt must contain the word 'json' in some form to use 'response_format'.")
    if (limit := request.get("max_tokens", 4096)) > 8192:
        return refusal("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]")
    if limit <= thinks:
        return reply(request, "", "length", limit, {"reasoning_content": THOUGHT})
    return reply(request, answer(request, held=False), written=thinks + 300, message={"reasoning_content": THOUGHT})


def openrouter(request):
    """It has routed the request to a provider that ignores the schema."""
    return reply(request, answer(request, held=False), message={"reasoning": THOUGHT})


def vllm(request, window=6000):
    """With no reasoning parser, and a template that opens the thought."""
    read, limit = prompt_tokens(request), request.get("max_completion_tokens", 0)
    if read + limit > window:
        return refusal(
            f"This model's maximum context length is {window} tokens. However, you requested {read + limit} tokens "
            f"({read} in the messages, {limit} in the completion)."
        )
    return reply(request, f"{THOUGHT}\n</think>\n\n{answer(request, held=True)}")


def ollama(request, window=4096):
    """It keeps half a window of a prompt that is too long, and says so only in the usage."""
    if prompt_tokens(request) > window:
        return reply(request, answer(request, held=True), prompt_tokens=window // 2 + 2)
    return plain(request)


def llama_cpp(request, window=4096):
    read = prompt_tokens(request)
    if read > window:
        error = {"message": "the request exceeds the available context size", "type": "exceed_context_size_error"}
        return Raw(400, {"error": error})
    if read + 300 > window:
        return reply(request, '{"chunk": [', "length", window - read + 1)
    return reply(request, f"<think>\n{THOUGHT}\n</think>\n{answer(request, held=True)}")
