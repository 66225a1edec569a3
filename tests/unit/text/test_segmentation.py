import random

import pytest

from vmt_fairseq.text.line_layout import join_line, parse_line
from vmt_fairseq.text.punctuation import detect_punctuation_style, restore_final_mark
from vmt_fairseq.text.segmentation import SentenceSplitter
from vmt_fairseq.text.tokenizer import SubwordTokenizer, train_sentencepiece

FREQUENT_WORDS = {"a", "the", "he", "she", "sie", "er", "wón"}


def create_splitter(language):
    return SentenceSplitter(language, FREQUENT_WORDS.__contains__)


def translate_line(line, translate, languages=("en", "de"), style=None):
    spans = parse_line(line, create_splitter(languages[0]))
    translations = (translate(span.text) for span in spans if span.is_translatable)
    return join_line(spans, translations, languages, style or {})


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("en", "A dog runs. |Tom waits! |Why? |42 men left."),
        ("en", "He sat in the sun. |She is 5. |Ann is 6."),
        ("en", "Dr. Smith met J. K. Rowling in St. Louis, e.g. at No. 5."),
        ("en", '"Stop!" he said. |(It hurt. |It bled.) |See www.example.org now.'),
        ("en", "a dog runs. |a man sleeps."),
        ("en", "A dog runs.|The man sleeps... and snores."),
        ("deu", "Am 3. Mai kam z. B. Dr. Weber zum 20. Mal inkl. Hund. |Er ist 5. |Sie nicht."),
        ("dsb", "Dnja 3. maja jo pśišeł na pś. kněz dr. Nowak k 1. Serbskej šuli. |Wón jo šeł."),
        ("fr", "« Il pleut. |Je reste. » |Vraiment ?"),
        ("es", "Hola. |¿Qué tal? |El Sr. López vino."),
        ("el", "Τι κάνεις; |Καλά."),
        ("hi", "वह गया। |वह आया।"),
        ("km", "ខ្ញុំទៅ។ |គាត់មក។|ខ្ញុំ"),
        ("bo", "ང་འགྲོ། |ཁོ་ཡོང་། ། |ང"),
        ("ja", "「犬だ。|猫だ。」と言った。|はい！"),
        ("zh", "他走了。|“你好。”|我来了。"),
    ],
)
def test_splitter_finds_exactly_the_marked_boundaries(language, marked):
    sentences = create_splitter(language).split(marked.replace("|", ""))
    assert sentences == [sentence.strip() for sentence in marked.split("|")]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("\t  - [x] Go home.", "\t  - [x] <Go home.>"),
        ("## Title\t12\t\tb) Item", "## <Title>\t12\t\tb) <Item>"),
        ("“One runs. Two sit.”", "“<One runs.> <Two sit.>”"),
        ("‘One runs. Two sit.’", "‘<One runs.> <Two sit.>’"),
        ('He said: "Go. Now go." (Fine.)', '<He said:> "<Go.> <Now go.>" (<Fine.>)'),
        ('"Go," he said (twice).', '<"Go," he said (twice).>'),
        ("“An open quote.", "“<An open quote.>"),
        ("'uki ne'", "<'uki ne'>"),
        ("Go home. 42", "<Go home.> 42"),
    ],
)
def test_layout_is_copied_around_the_sentences(line, expected):
    assert translate_line(line, "<{}>".format) == expected


@pytest.mark.parametrize("seed", range(5))
def test_identity_translation_preserves_every_visible_character(seed):
    rng = random.Random(seed)
    parts = ["The", "dog", "Dr", "3", " ", " ", " ", "\t", *".?!…,;-\"“”„«»()[]'。「」犬"]
    for _ in range(400):
        line = "".join(rng.choices(parts, k=rng.randint(1, 14)))
        assert "".join(translate_line(line, str).split()) == "".join(line.split())


@pytest.mark.parametrize(
    ("source", "output", "language", "expected"),
    [
        ("Why?", "Warum.", "de", "Warum?"),
        ("Go!", "Geh", "de", "Geh!"),
        ('He said "go!"', "Er sagte „geh.“", "de", "Er sagte „geh!“"),
        ("Why?", "Por qué.", "spa", "¿Por qué?"),
        ("Why?", "Pourquoi.", "fr", "Pourquoi ?"),
        ("Why?", "لماذا.", "ar", "لماذا؟"),
        ("Why?", "なぜ。", "ja", "なぜ？"),
        ("Why?", "Γιατί.", "el", "Γιατί;"),
        ("Why?", "Γιατί;", "el", "Γιατί;"),
        ("Go.", "Geh!", "de", "Geh!"),
    ],
)
def test_final_mark_takes_the_form_of_the_target_language(source, output, language, expected):
    assert restore_final_mark(source, output, ("en", language)) == expected


def test_quotes_and_separators_take_the_form_of_the_target_text():
    french = detect_punctuation_style(["Il dit « oui » à l’eau."] * 3)
    assert translate_line("“Go. Run.”", str, style=french) == "« Go. Run. »"
    assert translate_line("« Va. »", str, style={"quotes": ["„", "“"]}) == "„Va.“"
    assert translate_line("Go. Run.", lambda _: "行け。", ("en", "ja")) == "行け。行け。"


def test_apostrophe_becomes_that_of_each_language():
    texts = {"en": ["It's the dog's."], "fr": ["C’est l’eau."], "xx": ["a'b c’d"]}
    styles = {language: detect_punctuation_style(lines) for language, lines in texts.items()}
    model = train_sentencepiece([lines[0] for lines in texts.values()], 300)
    tokenizer = SubwordTokenizer(model, punctuation=styles)
    for language, expected in (("en", "a'b c'd"), ("fr", "a’b c’d"), ("xx", "a'b c’d")):
        assert tokenizer.decode(tokenizer.encode(texts["xx"], language)[0], language) == expected
    stored = SubwordTokenizer(train_sentencepiece(texts["en"], 300))
    assert stored.encode(["It’s"], "en") == stored.encode(["It's"], "en")
