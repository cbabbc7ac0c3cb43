"""A support agent behind a web server: one agent, a memory for each customer, and the company's shared knowledge.

    python examples/support_agent.py MODEL 8000
    curl localhost:8000/tickets/1 -H 'X-Customer: ada' --json '{"text": "Always answer me in French."}'
    curl localhost:8000/me -H 'X-Customer: ada'
    curl localhost:8000/me -H 'X-Customer: ada' -X DELETE

It needs the extras `server` and `openai-agents`. OPENAI_API_KEY and OPENAI_BASE_URL choose the provider, and
MEMFOLD_STORE the store. It believes the X-Customer header, so it listens on loopback alone: put your own sign-in
in `customer`.
"""

import sys
from contextlib import asynccontextmanager
from typing import Annotated

import uvicorn
from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner
from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse
from openai import AsyncOpenAI

from memfold import AsyncMemory, BacklogFull, InvalidInput, MemfoldError, Unavailable
from memfold.integrations.openai_agents import MemfoldSession, memory_tools

BUDGET = 4000
COMPANY = "company"
KNOWLEDGE = {
    "returns": "Goods can be returned within 30 days of delivery.",
    "shipping": "Shipping is free for orders over 50 euros.",
}
STATUS = {InvalidInput: 400, BacklogFull: 503, Unavailable: 503}


def customer(request: Request, x_customer: Annotated[str, Header(min_length=1)]) -> AsyncMemory:
    # With the prefix, no customer's name can be the company's scope.
    return request.state.memory.scoped(f"customer-{x_customer}")


Customer = Annotated[AsyncMemory, Depends(customer)]


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with AsyncMemory() as memory:
        for key, text in KNOWLEDGE.items():  # With a key, an edited text replaces the old one at the next start.
            await memory.scoped(COMPANY).remember(text, key=key, pinned=True)
        yield {"memory": memory}


def make_app(model: str) -> FastAPI:
    app = FastAPI(lifespan=lifespan)
    agent = Agent(
        "Support",
        instructions="You answer the customers of a kitchenware shop. Be brief.",
        model=OpenAIChatCompletionsModel(model, AsyncOpenAI()),
        tools=memory_tools(),
    )

    @app.post("/tickets/{ticket}")
    async def answer(ticket: str, text: Annotated[str, Body(embed=True, min_length=1)], memory: Customer) -> dict:
        session = MemfoldSession(ticket, memory, {"limit": 20}, also=[COMPANY])
        # A trace would be a copy of the conversation that erasure cannot reach.
        config = RunConfig(call_model_input_filter=session.input_filter(BUDGET), tracing_disabled=True)
        result = await Runner.run(agent, text, session=session, run_config=config)
        return {"reply": result.final_output}

    @app.get("/me")
    async def known(memory: Customer) -> list[str]:
        return [fact.text for fact in await memory.facts()]

    @app.delete("/me")
    async def erase(memory: Customer) -> dict:
        receipt = await memory.forget(scope=True)
        return {"removed": receipt.removed, "checked": receipt.checked}

    @app.exception_handler(MemfoldError)
    async def refuse(_: Request, error: MemfoldError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, STATUS.get(type(error), 500))

    return app


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[2].isdigit():
        sys.exit(__doc__)
    uvicorn.run(make_app(sys.argv[1]), host="127.0.0.1", port=int(sys.argv[2]))
