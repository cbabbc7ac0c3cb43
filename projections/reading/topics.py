"""What a sentence is about, apart from the words that only frame it: "always", "no longer", "from now on"."""

import re
from functools import lru_cache

from memfold.projections.text.terms import terms

_FRAME = frozenset(
    terms(
        """always never ever please remember forget said say stop longer anymore more actually now current currently
        instead rather switch moved changed fine ok okay need decided forward future just also any all every no not don
        dont doesn doesnt won can cannot cant must should shouldn isn aren again up out new better one make sure rule
        lately nowadays honestly apply thing back correction will shall may im ive really very quite usually generally
        normally definitely strongly allowed btw fyi oh well hey hi yes yeah sorry thanks anyway way update news big
        user want keep use using straight directly totally completely still recently finally ing absolutely truly used

        ich mein meine wir immer nie niemals bitte mir mich der die das den dem ein eine und ist bin nicht kein keine
        keinen mehr jetzt ab mit zu inzwischen mittlerweile
        siempre nunca jamás por favor yo mi el la los las un una que de en ya ahora soy
        toujours jamais je j moi mon ma mes le les une des du à ne n pas plus maintenant désormais suis"""
    )
)
_FRAMING_PHRASE = re.compile(
    r"(?i)\b(?:these days|going forward|moving forward|from (?:now|here|today) on|after all|on second thoughts?"
    r"|change of plans?|changed my mind|as a rule|by default|a fan of)\b"
    r"|不再|不要|以[后後]|[现現]在|已[经經]|[请請]|[记記]住|[我的了是都不别別]"
    r"|더 이상|이제는?|앞으로|항상|절대|저는|주세요|하?지 ?(?:않아요|마세요)|해도 (?:됩니다|돼요)"
    r"|(?<=\w)(?:에?[는도]|[은을를])\b"
    r"|もう|私は|ません|ます|です"
)
_ONE_WORD_FOR = {
    term: word
    for word, same in {
        "like": "love prefer enjoy adore keen fond fan hate dislike detest favourite favorite préfère prefiero",
        "answer": "reply respond response",
        "allerg": "allergy allergies",
    }.items()
    for term in terms(same)
}


def words(text: str) -> list[str]:
    """Its topics in their order, with its numbers."""
    found = terms(_FRAMING_PHRASE.sub(" ", text))
    return [_ONE_WORD_FOR.get(term, term) for term in found if term not in _FRAME]


@lru_cache(maxsize=4096)
def topics(text: str) -> frozenset[str]:
    return frozenset(word for word in words(text) if not word.isdigit())


def repeats(paraphrase: str, original: str) -> bool:
    """Whether a model's or an assistant's own words say again what `original` says."""
    old, new = topics(original), topics(paraphrase)
    return 2 * len(old & new) >= len(old) > 0 and (len(old & new) > 1 or len(old) <= 2)
