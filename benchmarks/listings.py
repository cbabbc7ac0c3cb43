"""Working-set recall on generated shop-support runs with long JSON listings. The generator is model-written.

    python benchmarks/listings.py

An agent looks up a customer, their orders and some products, describes variants in words, and then passes their ids.
"""

import json
import random
from collections import Counter

import yardstick
from corpus import fresh

BUDGET, RUNS = 1000, 80
PRODUCTS = (
    "Desk Lamp",
    "Kettle",
    "Backpack",
    "Office Chair",
    "Headphones",
    "Yoga Mat",
    "Jigsaw",
    "Camera",
    "Tent",
    "Keyboard",
    "Blender",
    "Watch",
)
OPTIONS = {
    "color": ("black", "white", "silver", "navy", "green"),
    "size": ("small", "medium", "large"),
    "material": ("steel", "glass", "nylon", "bamboo"),
    "power": ("battery", "USB", "AC adapter"),
    "capacity": ("1L", "2L", "64GB", "1000 pieces"),
    "waterproof": ("yes", "no"),
}


class Run:
    def __init__(self, seed: int) -> None:
        self.rng, self.messages = random.Random(seed), []
        self.products = {name: self._product(name) for name in PRODUCTS}
        self.cards = [f"{kind}_{self._number(7)}" for kind in ("credit_card", "gift_card", "paypal")]
        self.orders = [self._order() for _ in range(self.rng.randint(2, 5))]

    def _number(self, digits: int) -> str:
        return str(self.rng.randrange(10 ** (digits - 1), 10**digits))

    def _product(self, name: str) -> dict:
        rng, variants = self.rng, {}
        fields = rng.sample(sorted(OPTIONS), 3)
        for id in (self._number(10) for _ in range(rng.randint(8, 20))):
            options = {field: rng.choice(OPTIONS[field]) for field in fields}
            price = round(rng.uniform(20, 400), 2)
            variants[id] = {"item_id": id, "options": options, "available": rng.random() < 0.65, "price": price}
        return {"name": name, "product_id": self._number(10), "variants": variants}

    def _order(self) -> dict:
        rng, items = self.rng, []
        for product in rng.sample(list(self.products.values()), rng.randint(1, 5)):
            variant = rng.choice(list(product["variants"].values()))
            named = {"name": product["name"], "product_id": product["product_id"]}
            items.append(named | {key: variant[key] for key in ("item_id", "price", "options")})
        paid = {
            "type": "payment",
            "amount": round(rng.uniform(50, 900), 2),
            "payment_method_id": rng.choice(self.cards),
        }
        return {
            "order_id": f"#W{self._number(7)}",
            "address": {"street": "12 Mill Lane", "city": "Austin", "zip": self._number(5)},
            "items": items,
            "fulfillments": [{"tracking_id": [self._number(12)], "item_ids": [item["item_id"] for item in items]}],
            "status": "delivered",
            "payment_history": [paid],
        }

    def say(self, *texts: str) -> None:
        """In turn, ending with the user."""
        roles = ["assistant", "user"][-len(texts) :]
        self.messages += [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]

    def call(self, name: str, result: object, /, **arguments: object) -> None:
        id, function = f"c{len(self.messages)}", {"name": name, "arguments": json.dumps(arguments)}
        self.messages.append(
            {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}
        )
        self.messages.append({"role": "tool", "tool_call_id": id, "content": json.dumps(result)})

    def play(self) -> list[dict]:
        rng, user = self.rng, f"ana_diaz_{self._number(4)}"
        chosen = rng.sample(self.orders, rng.randint(1, 2))
        wanted = [rng.sample(order["items"], min(len(order["items"]), rng.randint(1, 3))) for order in chosen]
        self.say(f"Hi, I would like to exchange the {_names(wanted[0])} that I got. I am Ana Diaz.")
        self.call("find_user", user, name="Ana Diaz")
        cards = {card: {"source": card.rpartition("_")[0], "id": card} for card in self.cards}
        orders = [order["order_id"] for order in self.orders]
        self.call("get_user", {"user_id": user, "payment_methods": cards, "orders": orders}, user_id=user)
        for order in self.orders:
            self.call("get_order", order, order_id=order["order_id"])
        for number, (order, items) in enumerate(zip(chosen, wanted, strict=True)):
            if number:
                self.say("That exchange has been requested. Is there anything else?", f"Yes, also my {_names(items)}.")
            self.exchange(order, items)
        return self.messages

    def exchange(self, order: dict, items: list[dict]) -> None:
        rng, new = self.rng, []
        for item in items:
            new.append(rng.choice(list(self.products[item["name"]]["variants"].values())))
        wishes = [
            f"{item['name']} in {', '.join(each['options'].values())}" for item, each in zip(items, new, strict=True)
        ]
        self.say("I found that order. What would you like instead?", f"I would like the {' and the '.join(wishes)}.")
        for item in items:
            self.call("get_product", self.products[item["name"]], product_id=item["product_id"])
        offers = [f"- {wish}: ${each['price']}" for wish, each in zip(wishes, new, strict=True)]
        self.say("\n".join(["These are in stock:", *offers, "Shall I go on?"]), "Yes, those are right.")
        card = order["payment_history"][0]["payment_method_id"]
        for _ in range(rng.randint(0, 2)):
            self.say("How would you like to settle the difference in price? " * 3, "The same way that I paid before.")
        ids = {"item_ids": [item["item_id"] for item in items], "new_item_ids": [each["item_id"] for each in new]}
        self.call(
            "exchange", order | {"status": "requested"}, order_id=order["order_id"], **ids, payment_method_id=card
        )


def _names(items: list[dict]) -> str:
    return " and ".join(item["name"].lower() for item in items)


def main() -> None:
    for half, seeds in (("tuning", range(RUNS)), ("held-out", range(RUNS, 2 * RUNS))):
        total, missed = 0, Counter()
        with fresh() as (memory, _):
            for seed in seeds:
                run, session, sent = Run(seed).play(), memory.scoped(str(seed)).session("run"), 0
                for step, message in enumerate(run):
                    if wanted := yardstick.needed(message, "\n".join(map(yardstick.text, run[:step]))):
                        session.extend(run[sent:step])
                        sent, shown = step, "\n".join(map(yardstick.text, session.context(BUDGET).messages))
                        (arguments,) = yardstick.calls(message).values()
                        total += len(wanted)
                        for name in (name for name in wanted if name not in shown):
                            missed[next(field for field, value in arguments.items() if name in value)] += 1
        print(f"{half}: {1 - missed.total() / total:.1%} of {total}; missed {dict(missed)}", flush=True)


if __name__ == "__main__":
    main()
