import pytest

from memfold.projections.text.terms import terms


def test_names_that_differ_by_a_symbol_are_different_terms():
    names = ["C", "C++", "C#", "F", "F#", ".NET", "net", "g++", "g"]
    assert len({tuple(terms(name)) for name in names}) == len(names)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("c++", "C++17"),
        (".net", "ASP.NET"),
        ("count", "count++"),
        ("net", "example.net"),
        ("бухгалтер", "бухгалтером"),
        ("новый", "новая"),
        ("طبيب", "الطبيب"),
        ("محمد", "مُحَمَّد"),
        ("ירושלים", "ובירושלים"),
        ("δρόμος", "δρόμοι"),
        ("किताब", "किताबें"),
    ],
)
def test_a_word_is_found_in_another_form(query, text):
    assert terms(query)[0] in terms(text)
