import copy
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.cli import main
from trialwise.models.learners.baselines import BiasedCoin

SCRIPT = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.text, self.section = [], [], {}, ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.section = dict(attributes)["id"] if tag == "section" else self.section

    def handle_data(self, data):
        self.text[self.section] = self.text.get(self.section, "") + data


def page_of(fits, folder):
    return Page(tw.write_report(fits, folder / "report.html").read_text("utf-8"))


@pytest.fixture(scope="module")
def report(fits, tmp_path_factory):
    named = {"<b>slippery": fits["slippery"], "sticky": fits["sticky"]}
    return tw.write_report(named, tmp_path_factory.mktemp("report") / "report.html")


def test_the_page_opens_with_findings_ends_with_methods_and_needs_no_other_file(report):
    page = Page(report.read_text("utf-8"))
    assert list(page.text)[1:] == ["findings", "data", "estimates", "latents", "checks", "comparison", "methods"]
    assert re.search(
        r"sticky converged.*sticky is best.*checks found a misfit.*missed.*run lengths", page.text["findings"], re.S
    )
    for fact in ("Ito & Doya", "LogNormal(1.1, 1)", "forgetting at 0.1", f"numpy {np.__version__}", "as independent"):
        assert fact in page.text["methods"]
    assert page.tags.count("img") == 9 and all(link.startswith(("data:", "#")) for link in page.links)


def test_names_stay_text_in_a_real_browser(report, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags = [*flags.split(), "disable-sync", f"user-data-dir={tmp_path}", "dump-dom"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{each}" for each in flags), report.as_uri()]
    page = Page(subprocess.run(command, capture_output=True, check=True, timeout=120, encoding="utf-8").stdout)
    assert SCRIPT in page.text["estimates"] and "<b>slippery" in page.text["comparison"]
    assert not {"script", "b"} & {*page.tags}


def test_names_stay_text(report):
    page = Page(report.read_text("utf-8"))
    assert SCRIPT in page.text["estimates"] and "=1+1" in page.text["estimates"]
    assert not {"script", "b"} & {*page.tags}


def test_an_unconverged_fit_yields_no_findings_and_no_winner(sticky, tmp_path):
    sound = tw.fit("biased-coin", sticky.select(sticky.session == 0), seed=1)
    broken = copy.copy(sound)
    broken.info = sound.info | {"converged": False, "problems": ["Chains disagree."]}
    text = page_of({"broken": broken, "sound": sound}, tmp_path).text["findings"]
    assert "broken did not converge" in text and "Chains disagree." in text and "None can be named" in text
    assert text.count("One trial ahead") == 1


def test_an_effect_is_put_in_words_and_a_check_that_cannot_run_says_why(tmp_path):
    drug = np.repeat(["saline", "zolpidem"], 300)
    right = np.random.default_rng(0).random(600) < np.where(drug == "saline", 0.7, 0.3)
    table = pd.DataFrame({"drug": drug, "choice": np.where(right, "right", "left"), "reward": np.arange(600) % 2})
    text = page_of([tw.fit("biased-coin", table, seed=1, formulas=["bias ~ drug"])], tmp_path).text
    assert "bias is lower with drug zolpidem than saline" in text["findings"]
    assert "no reward schedule" in text["checks"]


def test_a_saved_fit_of_ones_own_model_is_reported_without_its_code(sticky, tmp_path):
    class Mine(BiasedCoin):
        pass

    tw.fit(Mine, sticky, seed=1).save(tmp_path / "own")
    text = page_of([tw.load_fit(tmp_path / "own")], tmp_path).text
    assert "your own model" in text["checks"] and "bias" in text["estimates"]


def test_a_state_space_fit_by_maximum_likelihood_has_a_report(tmp_path):
    table = pd.DataFrame({"y": np.random.default_rng(0).integers(3, size=100)})
    page = page_of([tw.fit("markov", table, "mle", seed=1)], tmp_path)
    assert "autocorrelation of y" in page.text["checks"] and "maximum likelihood" in page.text["methods"]


def test_a_users_file_is_not_replaced(fits, tmp_path):
    (tmp_path / "report.html").write_text("<p>mine")
    with pytest.raises(tw.InputError, match="no trialwise report"):
        page_of(fits, tmp_path)
    assert (tmp_path / "report.html").read_text() == "<p>mine"


def test_the_commands(fits, sticky, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fits["sticky"].save("=1+1")
    fits["slippery"].save("slippery")
    tw.fit("biased-coin", sticky.select(sticky.session == 0), seed=1).save("part")
    assert main(["compare", "slippery", "=1+1", "--out", "table.csv"]) == 0
    assert "=1+1 is best" in capsys.readouterr().out
    assert pd.read_csv("table.csv")["model"].tolist() == ["'=1+1", "slippery"]
    assert "'=1+1" in pd.read_csv("slippery/estimates.csv")["subject"].tolist()
    assert main(["report", "part"]) == main(["report", "part"]) == 0 and (tmp_path / "part/report.html").exists()
    for arguments, message in [
        (["compare", "slippery", "part"], "'slippery' and 'part' are fits of different data"),
        (["report", "slippery", "part"], "'slippery' and 'part' are fits of different data"),
        (["compare", "part", "--method", "subjects"], "a single subject"),
        (["compare", "part", "./part"], "given twice"),
        (["compare", "part", "--out", "table.csv"], "exists"),
        (["report", "nowhere"], "no finished fit"),
    ]:
        assert main(arguments) == 2
        assert message in capsys.readouterr().err


def test_a_study_is_shown_by_condition_and_its_figures_are_kept_as_pdf(study_fit, tmp_path):
    page = Page(tw.write_report([study_fit], tmp_path / "report.html", figures=tmp_path / "figures").read_text("utf-8"))
    names = {"effects.pdf", "forest.pdf", "session.pdf", "learning.pdf", "checks.pdf"}
    assert {each.name for each in (tmp_path / "figures").iterdir()} == names and page.tags.count("img") == 5
    assert " in lesion, on: " in page.text["checks"] or " in control, on: " in page.text["checks"]
    assert not re.search(r"\(s\)|Held", "".join(page.text.values()))
    with pytest.raises(tw.InputError, match="no empty folder"):
        tw.write_report([study_fit], tmp_path / "report.html", figures=tmp_path / "figures")


def test_a_fit_with_times_is_scored_on_its_choices_alone(tmp_path):
    values = {"alpha": 0.4, "forgetting": 0.1, "beta": 2.5, "boundary": 1.3, "non_decision": 0.3}
    table = tw.model("q-learning", response="ddm").simulate(tw.tasks.blocks(trials=200), seed=2, **values)
    fits = {"timed": tw.fit("q-learning", table, response="ddm", seed=1), "plain": tw.fit("q-learning", table, seed=1)}
    choices = tw.compare(fits, choices_only=True)["elpd"]
    both = page_of(fits, tmp_path).text
    assert "On the choices alone" in both["findings"]
    assert all(f"{each:,.1f}" in both["comparison"] or f"{each:.3g}" in both["comparison"] for each in choices)
    alone = page_of([fits["timed"]], tmp_path).text["comparison"]
    assert "The choices alone" in alone and re.search(f"{choices['timed']:,.1f}|{choices['timed']:.3g}", alone)
    twice = page_of({"a": fits["timed"], "b": fits["timed"]}, tmp_path).text["comparison"]
    assert twice.count("elpd_diff") == 3  # in the note, and in a table for each score
