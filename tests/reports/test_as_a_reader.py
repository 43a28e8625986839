"""The page in a real browser, and the tables through a real LaTeX."""

import shutil
import subprocess

import pytest

from reports.build import write_report
from reports.escaping import latex

pytestmark = pytest.mark.slow
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_asks_for_nothing_fits_the_window_and_links_cells_to_runs(make, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    study = make.full(seeds=2)
    (tmp_path / "card.toml").write_text('[sections]\nsummary = "![a](http://127.0.0.1:9/a.png) <img src=b.png>"')
    write_report(study, tmp_path)
    address, requests, errors = (tmp_path / "report.html").as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)
        assert (requests, errors) == ([address], [])
        for table in study.tables:
            links = page.eval_on_selector_all(f'[data-key="{table.key}"] a', "links => links.map(a => a.href)")
            runs = {run for cell in table.cells for run in cell.runs}
            assert set(links) == {f"http://127.0.0.1:5000/#/experiments/7/runs/{run}" for run in runs}
        for name in ("differences", "roc", "reliability", "training"):
            assert page.locator(f"#figure-{name} svg").bounding_box()["height"] > 200
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [48] * 6
        ids = page.eval_on_selector_all("[id]", "all => all.map(element => element.id)")
        targets = page.eval_on_selector_all("nav a", "links => links.map(a => a.hash.slice(1))")
        assert len(ids) == len(set(ids)) and set(targets) <= set(ids)
        for width in (1400, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()


def compiled(folder):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-1500:]
    text = subprocess.run(["pdftotext", "-layout", "tables.pdf", "-"], cwd=folder, capture_output=True, text=True)
    return result.stdout, text.stdout


@needs_latex
def test_the_tables_compile_within_their_pages_and_hold_every_value(make, tmp_path):
    study = make.full(seeds=3, models=(), search=make.search(100).search)
    write_report(study, tmp_path)
    log, text = compiled(tmp_path)
    assert "Overfull" not in log and "too large" not in log
    assert "Trials, continued" in text
    for table in study.tables:
        assert all(f"{abs(cell.value):.3f}" in text for cell in table.cells if cell.value and cell.metric != "seconds")


@needs_latex
def test_labels_stay_text_in_latex(make, tmp_path):
    write_report(make.awkward(), tmp_path)
    with (tmp_path / "tables/zero-shot.tex").open("a", encoding="utf-8") as file:
        file.write("\n".join(latex(chr(code)) for code in (*range(0x500), *range(0x2000, 0x2300))))
    _, text = compiled(tmp_path)
    for label in (r"\input{nothing} 50% & #1", r"$\frac{$ x^2 ~y", "[red]a[/b] <b>c</b>", "--set a", "[U+5FC3]"):
        assert label in text
