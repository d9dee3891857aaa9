"""Sample and random texts for the tests of splitting and tokenization."""

import random

from sumpick.text.sentences import make_document

LATIN = ["Running", "dogs", "it's", "3.50", "U.S.", "café", "İs", "\u212aelvin", "e\u0301", "Straße", "µm", "ﬁn", "a_b"]
OTHER = ["Привет", "你好", "コーヒー", "नमस्ते", "ภาษา", "한국어", "مرحبا", "٣", "λόγος", "ﷺ"]
SEPARATORS = [
    *" " * 12,
    *".!?。।,\"'()”#-…😀\t\xa0\u2028\ufeff\x00",
    "\n",
    "\n\n",
    "\r\n",
    ". ",
    " . ",
    " ' ",
    "\n- ",
    "1. ",
]
PROSE = [
    "The harbour authority closed the northern pier on Monday after divers found cracks in three of its supports.",
    "Dr. Okafor, who led the survey for the Port of Saint Brannock Preservation Trust, called the damage severe.",
    "Ferries will use the southern pier until May.",
    "Repairs should cost about 2.5 million, and the town has asked the U.S. Army Corps of Engineers for help.",
]


def make_random_text(seed, pieces):
    rng = random.Random(seed)
    return "".join(rng.choices(pieces, k=rng.randrange(60)))


def list_sentences(text, language=None):
    return list(make_document(text, language=language).attributed_sentences)
