import pytest

from vmt_fairseq.scoring import compute_scores


@pytest.mark.parametrize(
    ("language", "reference", "tokenizer"),
    [
        ("jpn", "これはTomのペンです。", "char"),
        ("ja", "東京都新宿区", "char"),
        ("ja", "kore wa pen desu.", "13a"),
        ("wuu", "侬好，我是上海人。", "zh"),
        ("lzh", "學而時習之", "zh"),
        ("dz", "ང་བཅས་རྫོང་ཁ་སླབ་ཨིན།", "char"),
        ("shn", "မႂ်ႇသုင်ၶႃႈ", "char"),
        ("xx", "ខ្ញុំទៅសាលា", "char"),
        ("ko", "나는 오늘 학교에 갑니다 .", "13a"),
        ("hi", "वह आज घर गया ।", "13a"),
    ],
)
def test_tokenizer_follows_the_script_of_the_references(language, reference, tokenizer):
    scores = compute_scores([reference], [reference], language)
    assert scores["bleu"] == 100 and f"tok:{tokenizer}|" in scores["bleu_signature"]
