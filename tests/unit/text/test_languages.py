import pytest

from vmt_fairseq.text.languages import get_language_codes, resolve_language


@pytest.mark.parametrize(
    ("label", "languages", "expected"),
    [
        ("Lower Sorbian", ["hsb", "dsb"], "dsb"),
        ("Niedersorbisch", ["de", "dsb"], "dsb"),
        ("BZD", ["es", "bzd"], "bzd"),
        ("Portuguese (Brazil)", ["pt-PT", "pt-BR"], "pt-BR"),
        ("por", ["pt-PT", "pt-BR"], None),
        ("Chinese (Traditional)", ["zh-Hans", "zho_Hant"], "zho_Hant"),
        ("sr-Cyrl", ["en", "sr-Latn"], None),
        ("ga", ["gaa", "gle"], "gle"),
        ("French", ["de", "en"], None),
    ],
)
def test_label_resolves_to_at_most_one_language(label, languages, expected):
    assert resolve_language(label, languages) == expected


def test_codes_are_stored_as_given_and_other_labels_as_codes():
    assert get_language_codes("deu_Latn", "Portuguese (Brazil)") == ("deu_Latn", "pt-BR")
    assert get_language_codes("tw", "fat") == ("tw", "fat")
