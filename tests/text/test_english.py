import random

from sumpick.text import english

TOKENS = """Mr. Dr. U.S. etc. No. IV II. A. b. 5 5. 1.5 . . . ... … ! ? " ' ” “ ) ( The It So Smith Smith. He. ran.
ran. ran iv. ran! ran." "The “It Inc. a.m. , -- ran.) x-ray. café.""".split()


def test_masking_certain_ends_does_not_change_ends(monkeypatch):
    rng = random.Random(0)
    texts = [" ".join(rng.choices(TOKENS, k=rng.randint(3, 14))) for _ in range(1000)]
    assert sum(bool(english._mask_certain_ends(text)[1]) for text in texts) > 100
    texts += [text.lower() for text in texts]
    actual = list(map(english.find_english_ends, texts))
    monkeypatch.setattr(english, "_mask_certain_ends", lambda text: (text, []))
    assert actual == list(map(english.find_english_ends, texts))
