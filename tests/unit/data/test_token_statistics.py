import torch

from vmt_fairseq.data.token_statistics import compute_token_frequencies, select_language_tokens


def test_language_tokens_include_shared_words_and_numbers_but_not_a_quoted_word():
    symbols = ["the", "der", "Berlin", "1984", "unseen"]
    english = [torch.tensor([0] * 500 + [1, 2, 3])]
    german = [torch.tensor([1] * 500), torch.tensor([2] * 20)]
    frequencies = [compute_token_frequencies([text], len(symbols)) for text in (english, german)]
    assert select_language_tokens(*frequencies, symbols).tolist() == [0, 2, 3]
    assert select_language_tokens(*frequencies[::-1], symbols).tolist() == [1, 2, 3]
