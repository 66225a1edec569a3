"""Write a seeded, synthetic English-Hindi corpus into a directory.

The grammar is small but real. Hindi puts the verb last and its adpositions after the noun;
adjectives agree in gender, number and case; the verb agrees with the subject, except in the
past, where the subject takes ने and the verb agrees with the object. Scores on this text show
that the software works, and nothing about real text.
"""

import argparse
import random
from pathlib import Path
from typing import NamedTuple


class Noun(NamedTuple):
    english: tuple[str, ...]  # singular, plural
    hindi: tuple[str, ...]  # direct singular and plural, oblique singular and plural
    feminine: bool


def parse_nouns(table: str) -> list[Noun]:
    rows = [row.split() for row in table.strip().splitlines()]
    return [Noun(tuple(row[:2]), tuple(row[2:6]), row[6] == "f") for row in rows]


PEOPLE = parse_nouns("""
boy boys लड़का लड़के लड़के लड़कों m
girl girls लड़की लड़कियाँ लड़की लड़कियों f
child children बच्चा बच्चे बच्चे बच्चों m
woman women औरत औरतें औरत औरतों f
man men आदमी आदमी आदमी आदमियों m
farmer farmers किसान किसान किसान किसानों m
teacher teachers शिक्षक शिक्षक शिक्षक शिक्षकों m
queen queens रानी रानियाँ रानी रानियों f
student students छात्र छात्र छात्र छात्रों m
sister sisters बहन बहनें बहन बहनों f
""")
THINGS = parse_nouns("""
book books किताब किताबें किताब किताबों f
banana bananas केला केले केले केलों m
chair chairs कुर्सी कुर्सियाँ कुर्सी कुर्सियों f
toy toys खिलौना खिलौने खिलौने खिलौनों m
picture pictures तस्वीर तस्वीरें तस्वीर तस्वीरों f
shoe shoes जूता जूते जूते जूतों m
hat hats टोपी टोपियाँ टोपी टोपियों f
flower flowers फूल फूल फूल फूलों m
key keys चाबी चाबियाँ चाबी चाबियों f
box boxes डिब्बा डिब्बे डिब्बे डिब्बों m
""")
PLACES = parse_nouns("""
room rooms कमरा कमरे कमरे कमरों m
shop shops दुकान दुकानें दुकान दुकानों f
market markets बाज़ार बाज़ार बाज़ार बाज़ारों m
street streets गली गलियाँ गली गलियों f
garden gardens बगीचा बगीचे बगीचे बगीचों m
city cities शहर शहर शहर शहरों m
""")
# Hindi adjectives that end in ा inflect; the others do not.
PERSON_ADJECTIVES = {"good": "अच्छा", "tall": "लंबा", "poor": "ग़रीब", "rich": "अमीर", "clever": "चतुर"}
THING_ADJECTIVES = {"big": "बड़ा", "small": "छोटा", "old": "पुराना", "red": "लाल", "clean": "साफ़"}
# English plain, third-person, -ing and past forms; the Hindi stem.
VERBS = [
    ("see", "sees", "seeing", "saw", "देख"),
    ("buy", "buys", "buying", "bought", "ख़रीद"),
    ("sell", "sells", "selling", "sold", "बेच"),
    ("keep", "keeps", "keeping", "kept", "रख"),
    ("throw", "throws", "throwing", "threw", "फेंक"),
    ("catch", "catches", "catching", "caught", "पकड़"),
    ("send", "sends", "sending", "sent", "भेज"),
    ("count", "counts", "counting", "counted", "गिन"),
]
NUMBERS = {"two": "दो", "three": "तीन", "four": "चार", "five": "पाँच"}


class Phrase(NamedTuple):
    english: str
    hindi: str
    feminine: bool
    plural: bool


def get_hindi_suffix(feminine: bool, inflected: bool) -> str:
    return "ी" if feminine else "े" if inflected else "ा"


def generate_phrase(rng: random.Random, nouns: list[Noun], oblique: bool) -> Phrase:
    noun, plural = rng.choice(nouns), rng.random() < 0.4
    english, hindi = rng.choice(list(NUMBERS.items())) if plural else ("the", "")
    if rng.random() < 0.5:
        word, adjective = rng.choice(
            list((PERSON_ADJECTIVES if nouns is PEOPLE else THING_ADJECTIVES).items())
        )
        if adjective.endswith("ा"):
            adjective = adjective[:-1] + get_hindi_suffix(noun.feminine, plural or oblique)
        english, hindi = f"{english} {word}", f"{hindi} {adjective}"
    hindi = f"{hindi} {noun.hindi[2 * oblique + plural]}".strip()
    return Phrase(f"{english} {noun.english[plural]}", hindi, noun.feminine, plural)


def generate_pair(rng: random.Random) -> tuple[str, str]:
    tense = rng.choice(["habitual", "progressive", "past"])
    subject, thing = (
        generate_phrase(rng, PEOPLE, tense == "past"),
        generate_phrase(rng, THINGS, False),
    )
    plain, third, ing, past, stem = rng.choice(VERBS)
    agreement = get_hindi_suffix(subject.feminine, subject.plural) + (
        " हैं" if subject.plural else " है"
    )
    if tense == "habitual":
        verb = plain if subject.plural else third, f"{stem}त{agreement}"
    elif tense == "progressive":
        verb = f"{'are' if subject.plural else 'is'} {ing}", f"{stem} रह{agreement}"
    else:
        nasal = "ं" if thing.feminine and thing.plural else ""
        verb = past, stem + get_hindi_suffix(thing.feminine, thing.plural) + nasal
    english = [subject.english, verb[0], thing.english]
    hindi = [subject.hindi + (" ने" if tense == "past" else ""), thing.hindi, verb[1]]
    if rng.random() < 0.5:
        place = generate_phrase(rng, PLACES, True)
        preposition, postposition = rng.choice([("in", "में"), ("near", "के पास")])
        english.append(f"{preposition} {place.english}")
        hindi.insert(1, f"{place.hindi} {postposition}")
    return " ".join(english).capitalize() + ".", " ".join(hindi) + "।"


def write_corpus(
    directory: Path, pair_count: int, monolingual_count: int, held_out_count: int, seed: int = 0
) -> None:
    """No sentence or translation of it occurs in two splits."""
    sizes = {
        "train": pair_count,
        "valid": held_out_count,
        "test": held_out_count,
        "mono": 2 * monolingual_count,
    }
    rng, unique_pairs = random.Random(seed), {}
    while len(unique_pairs) < sum(sizes.values()):
        english, hindi = generate_pair(rng)
        unique_pairs[english] = hindi
    rows = list(unique_pairs.items())
    rng.shuffle(rows)
    directory.mkdir(parents=True, exist_ok=True)
    for name, size in sizes.items():
        part, rows = rows[:size], rows[size:]
        for index, language in enumerate(("en", "hi")):
            selected = part[index::2] if name == "mono" else part
            text = "".join(row[index] + "\n" for row in selected)
            (directory / f"{name}.{language}").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    write_corpus(
        parser.parse_args().output_directory,
        pair_count=400,
        monolingual_count=5000,
        held_out_count=200,
    )
