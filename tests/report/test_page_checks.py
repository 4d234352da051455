"""The browser check that every page goes through finds each kind of fault."""

import pytest

FAULTS = {
    "desktop: Dead link: other.html": '<a href="other.html">more</a>',
    "phone: Clipped table": '<div style="overflow: auto"><table><tr><td><nobr>' + "word " * 15 + "</table></div>",
    "print: Not printed whole: folded": "<details><summary>More</summary><p>folded</p></details>",
    "print: Text of 9.0 px": '<p style="font-size: 9px">small</p>',
    "phone: Text of 4.1 px": '<svg viewBox="0 0 1000 50"><text y="20" font-size="12">shrunk</text></svg>',
    "desktop: Text outside its chart": '<svg width="40" height="40"><text y="20">a long name</text></svg>',
    "desktop: Broken picture": '<img src="data:image/png," alt="cell">',
}


def test_each_fault_is_found(check_page, tmp_path, markup):
    (tmp_path / "page.html").write_text(f"<!doctype html>{''.join(FAULTS.values())}{markup}")
    with pytest.raises(AssertionError) as found:
        check_page(tmp_path / "page.html")
    assert not [fault for fault in [*FAULTS, "A name became markup"] if fault not in str(found.value)], found.value
