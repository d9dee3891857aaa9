"""Classification of the lines of a mail body as message, header, greeting, quoted mail, signature or disclaimer."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from sumpick.documents.blocks import mask_matches
from sumpick.types import Block, BlockType

_FIELD = re.compile(r"\*?[^\W\d_][\w().-]{0,24}(?: [\w().-]{1,15}){0,2}\s?[:：]")
_SENDER_FIELD = r"(?i)\*?(?:from|von|de|van|da|od|från|fra|от|від|kimden|feladó|lähettäjä|发件人|差出人)\s?[:：]"
_SUBJECT_FIELD = (
    r"(?i)\*?(?:subject|betreff|objet|asunto|assunto|onderwerp|oggetto|temat|ämne|emne|předmět|aihe|konu|tárgy|тема|主题"
    r"|件名|sent|gesendet|envoyé|enviad[oa](?: el| em)?|verzonden|inviato|wysłano|skickat|sendt|отправлено)\s?[:：]"
)
_SEPARATOR = r"-{2,} ?[^\W\d][^-]{5,40}-{2,}"
_REPLY_INTRO = r"\n-{2,9} ?Original Message ?-{2,9}(?=\nFrom: )|@[\w.-]{1,80}>\s(?:\w{1,9} )?\w{1,12} ?:(?=\n)"
_FORWARD_WORD = r"(?i)forward|weitergeleit|transféré|réexpédi|reenviad|inoltrat|doorgestuurd|encaminhad"
_WROTE = (
    r"(?i)\b(?:wrote|writes|schrieb|a écrit|escribió|ha scritto|schreef|escreveu|skrev|napisał)\b|пишет|написал|写道"
)
_GREETING = (
    r"(?i)(?:hi|hello|hey|dear|good (?:morning|afternoon)|hallo|lieber?|sehr geehrter?|guten tag|bonjour|chère?|cher"
    r"|hola|estimad[oa]s?|ciao|gentile|olá|beste|здравствуйте)\b"
    r"(?:[^!?,]{0,40}[,:]|,?(?: \w+)?(?: (?-i:[A-Z])[\w.'’-]*| and| all){0,3}[,!]?)$"  # only names may follow
)
_CLOSING = (
    r"(?i)(?:(?:(?:with )?(?:best|kind|kindest|warm|many) )?(?:regards|wishes|thanks)|(?:all the )?best|cheers|--"
    r"|thank you|thanks (?:again|and regards)|(?:yours )?(?:sincerely|faithfully)|yours(?: truly)?|br|rgds|take care"
    r"|(?:bien )?(?:cordialement|à vous)|saludos(?: cordiales)?|un saludo|atentamente|(?:cordiali|distinti) saluti"
    r"|talk soon|atenciosamente|met vriendelijke groet(?:en)?|pozdrawiam|med vänliga hälsningar|с уважением"
    r"|(?:mit )?(?:(?:freundliche|herzliche|viele|beste|liebe)n? )?gr[üu](?:ß|ss)(?:en?)?)(?:[,.!]?|, (?-i:[A-Z])\w+)$"
    r"|(?:sent from my|get outlook for) [\w ]{1,30}\.?$"
)
_FULL_NAME = r"(?:[A-Z][\w.'’-]*,? ){1,3}[A-Z][\w'’-]+(?:$| \| )"
_CONTACT = r"\w@\w|www\.|(?:\+|(?i:tel|phone|mobile|\b[tmp])\W{1,3})\(?\d[\d ().-]{7}"
_DISCLAIMER = (
    r"(?i)(?:disclaimer|confidentiality(?: notice)?|legal notice)\b ?[:-]"
    r"|(?=.*\b(?:this|diese|ce) (?:e-?mail|message|communication|transmission|nachricht|courriel)\b)"
    r".*\b(?:(?:is|are|be|contains?|strictly) (?:confidential|privileged)|intended (?:solely|only|recipient)"
    r"|vertrauliche|confidentiel|unsubscribe)"
    r"|(?:.*[.,] )?to unsubscribe|.*\b(?:not the intended recipient|consider the environment before printing"
    r"|received? (?:this|it)\b.{0,20} (?:in error|by mistake)|here to unsubscribe|registered in england)"
)
_QUOTE_PREFIX = re.compile(r"(?:[ \t]*>)* ?")
_MAX_LINE_LENGTH = 400
_QUOTED = "quoted mail"


def is_mail(text: str) -> bool:
    """Return whether a plain text starts with mail headers, or is a reply.

    A reply has a mail client's `_REPLY_INTRO`, and either starts with a greeting or has only quoted lines after that.
    """
    if "\n" not in text:
        return False
    lines = text[:4000].lstrip().split("\n")
    if is_field(lines[0]) and _count_header_lines(lines, 0):
        return True
    if not (intro := ("@" in text or "Original Message" in text) and re.search(_REPLY_INTRO, text)):
        return False
    return bool(re.match(_GREETING, lines[0].rstrip())) or not re.search(r"\n[^>\s]", text[intro.end() :])


def is_field(line: str) -> bool:
    """Return whether `line` has the form of a mail header."""
    return _FIELD.match(line) is not None


def classify_mail_lines(raw_lines: list[str], is_forward: bool = False, is_reply: bool = True) -> list[str | None]:
    """Return each line's ineligibility reason, or None if it is eligible.

    If `is_forward`, the first forwarded message is eligible too. Unless `is_reply`, a "... wrote:" line before the
    signature, with no address or quote markers, is eligible.
    """
    prefixes = [_QUOTE_PREFIX.match(line)[0] for line in raw_lines]  # type: ignore[index]
    depths = [prefix.count(">") for prefix in prefixes]
    lines = [line[len(prefix) :].strip()[:_MAX_LINE_LENGTH] for line, prefix in zip(raw_lines, prefixes, strict=True)]
    reasons: list[str | None] = []
    has_message = is_signed = False
    depth: int | None = 0  # the quote depth of the message; None until a forwarded message starts
    while (index := len(reasons)) < len(lines):
        line, count, reason = lines[index], 1, None
        previous_reason = reasons[-1] if reasons else None
        is_reply = is_reply or previous_reason in ("signature", "disclaimer")
        if not line:
            reason = previous_reason
        elif depth is not None and depths[index] > depth + (is_forward or bool(re.search(_FORWARD_WORD, line))):
            reason = _QUOTED
        elif intro_count := _count_intro_lines(lines, depths, index, is_forward or depth is None, is_reply):
            count, reason = intro_count, "mail header"
            if is_forward or (re.search(_FORWARD_WORD, line) and (line[-1] == ":" or not is_field(line))):
                depth, is_forward, has_message, is_signed = None, False, False, False
            elif has_message and _get_next_quote_depth(lines, depths, index + count) <= (depth or 0):
                count, reason = len(lines) - index, _QUOTED  # an unquoted earlier message extends to the end
        elif depths[index] > (depth := depths[index] if depth is None else depth):
            reason = _QUOTED
        elif not has_message and re.match(_GREETING, line):
            reason = "greeting"
        elif has_message and not lines[index - 1] and re.match(_DISCLAIMER, " ".join(_get_paragraph(lines, index))):
            count, reason = len(_get_paragraph(lines, index)), "disclaimer"
        elif has_message and raw_lines[index] == "-- ":
            count, reason, is_signed = len(_get_paragraph(lines, index)), "signature", True
        elif is_signed := has_message and (not _is_sentence(line) if is_signed else _starts_signature(lines, index)):
            reason = "signature"
        else:
            has_message = True
        reasons += [reason] * count
    return reasons


def group_mail_lines(text: str, reasons: list[str | None]) -> Iterator[tuple[str, Block | None]]:
    """Yield consecutive lines with equal `reasons` and their block: None if eligible, with quote markers masked."""
    lines = text.split("\n")
    lines = [f"{line}\n" for line in lines[:-1]] + lines[-1:]
    for reason, group in groupby(zip(lines, reasons, strict=True), key=lambda pair: pair[1]):
        run = "".join(line for line, _ in group)
        yield (run, make_mail_block(reason)) if reason else (mask_matches(re.compile(r"(?m)^>[> ]*"), run), None)


def make_mail_block(reason: str) -> Block:
    """Return the block for lines that are ineligible for `reason`."""
    return Block(BlockType.QUOTATION if reason == _QUOTED else BlockType.BOILERPLATE, reason=reason)


def _count_header_lines(lines: list[str], index: int, is_forward: bool = False) -> int:
    """Return the number of mail header lines from `index`. If `is_forward`, field names may be in any language."""
    fields = list(takewhile(lambda line: is_field(line) or re.search(r"^\s+\S|@\S+$", line), lines[index : index + 60]))
    has_sender, has_address = any(re.match(_SENDER_FIELD, field) for field in fields), "@" in "".join(fields)
    is_known = has_sender and (is_forward or has_address or any(re.match(_SUBJECT_FIELD, field) for field in fields))
    return len(fields) if len(fields) > 1 and (is_known or (is_forward and has_address and len(fields) > 2)) else 0


def _count_intro_lines(lines: list[str], depths: list[int], index: int, is_forward: bool, is_reply: bool) -> int:
    """Return the number of lines from `index` that introduce another mail: a separator, headers or an attribution."""
    line = lines[index]
    if is_field(line) and (count := _count_header_lines(lines, index, is_forward)):
        return count
    is_separator = re.match(_SEPARATOR, line) or not line.strip("_")
    if is_separator or (line.endswith(":") and len(line) < 60):
        start = next((i for i in range(index + 1, min(index + 4, len(lines))) if lines[i]), index)
        has_headers, names_forward = _count_header_lines(lines, start, is_forward), re.search(_FORWARD_WORD, line)
        if (
            (has_headers or names_forward or "@" in line)
            if is_separator
            else has_headers and (is_forward or names_forward)
        ):
            return 1
    for count in (1, 2):  # clients wrap "On ..., Ann <ann@example.org> wrote:"
        text = " ".join(lines[index : index + count])
        if text.endswith((":", "：")) and (count == 1 or (re.search(r"\d{4}|\d:\d\d", line) and line[-1] != ".")):
            has_time, has_address = re.search(r"\d[:.]\d\d\b", text), re.search(r"\w@[\w.-]+>", text)
            is_quoting = _get_next_quote_depth(lines, depths, index + count) > depths[index]
            has_context = is_reply or is_forward or has_address or is_quoting
            if has_context and sum(map(bool, (re.search(_WROTE, text), has_time, has_address, is_quoting))) > 1:
                return count
    return 0


def _get_next_quote_depth(lines: list[str], depths: list[int], index: int) -> int:
    return next((depths[i] for i in range(index, min(index + 4, len(lines))) if lines[i]), 0)


def _get_paragraph(lines: list[str], index: int) -> list[str]:
    return list(takewhile(bool, lines[index : index + 20]))


def _is_sentence(line: str) -> bool:
    word_count = len(line.split()) if line.isascii() else max(len(line.split()), len(line.encode(errors="ignore")) // 9)
    return bool(re.match(r"P\.? ?S\b", line)) or ("|" not in line and word_count > (4 if line[-1] in ".!?:。" else 9))


def _starts_signature(lines: list[str], index: int) -> bool:
    """Return whether `lines[index]` is a closing phrase, or a name followed by contact details."""
    following = [line for line in lines[index + 1 : index + 6] if line]
    if re.match(_CLOSING, lines[index]):
        is_continued = following and (following[0].endswith(":") or _is_sentence(following[0]))
        return not (is_continued and lines[index].endswith((".", "!")))
    paragraph = [] if lines[index - 1] or lines[max(index - 2, 0)].endswith(":") else _get_paragraph(lines, index)
    is_contact_block = paragraph and re.match(_FULL_NAME, paragraph[0]) and not any(map(_is_sentence, paragraph))
    return bool(is_contact_block) and any(re.search(_CONTACT, line) for line in paragraph)
