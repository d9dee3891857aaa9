import json

import pytest

from sumpick.records.text_columns import SAMPLE_ROWS

from tests.helpers.support import parse_jsonl

HTML = "<div><p>A bakery in <b>Alder</b> won a prize.</p><p>The owner is 30.</p></div>"


@pytest.mark.parametrize("flags", [(), ("--markup", "html")])
@pytest.mark.parametrize("preceding", [["It shut."] * (SAMPLE_ROWS + 1), ["Run it.\n```sh\nrun\n```"]])
def test_late_html_record_is_treated_like_first_record(cli, tmp_path, preceding, flags):
    summaries = []
    for texts in ([HTML], [*preceding, HTML]):
        path = tmp_path / "posts.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        result = cli("summarize", path, "--json", *flags)
        summaries.append(parse_jsonl(result.out)[-1]["summary"])
        warnings = [line for line in result.err.splitlines() if "--markup html" in line]
        assert [f"line {len(texts)}" in line for line in warnings] == ([] if flags else [True])
    assert summaries[0] == summaries[1]
