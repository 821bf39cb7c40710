import ast
import copy
import pickle
import re
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg._averaging.weights.search_result import NO_BIC, NO_EVIDENCE, SearchResult
from bayesreg._display.cautions import Caution, code_of
from bayesreg._display.records import plain
from bayesreg._storage.search_results import search_from_state, search_state


def test_a_caution_is_text_that_keeps_its_code():
    caution = Caution("Take care.", "care")
    for same in pickle.loads(pickle.dumps(caution)), copy.deepcopy(caution):
        assert (same, code_of(same)) == ("Take care.", "care")
    assert type(plain([caution])[0]) is str


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_codes_survive_saving_whatever_the_words(simulate, tmp_path):
    average = br.average("y ~ .", simulate())
    cautions = Caution("Other words.", NO_BIC), "There are no BIC weights, says plain text."
    object.__setattr__(average._inner.searched, "cautions", cautions)
    br.save(average, tmp_path / "saved")
    loaded = br.load(tmp_path / "saved")
    assert [code_of(caution) for caution in loaded.cautions()[:2]] == [NO_BIC, "saved"]
    assert loaded._inner._why_no_bic() == "Other words."


def test_cautions_saved_without_codes_get_them(simulate):
    tally = br.average("y ~ .", simulate())._inner.searched.exact
    texts = [
        "There are no BIC weights: with up to 9 coefficients for 10 observations, BIC favours",
        "The chains have too few models in common to estimate the evidence, and the best",
        "Rounding may move a log Bayes factor by up to 0.001.",
    ]
    _, arrays = search_state(SearchResult("enumerate", tally, tally))
    loaded = search_from_state({"search": "enumerate", "cautions": texts}, arrays).cautions
    assert (list(loaded), [*map(code_of, loaded)]) == (texts, [NO_BIC, NO_EVIDENCE, "saved"])


def test_whatever_holds_cautions_has_their_type():
    """mypy then refuses a caution without a code, wherever it is added."""
    root, found = Path(br.__file__).parent, {}
    for path in root.rglob("*.py"):
        # These also show the plain text that a user's own kind of result may give.
        if path.relative_to(root).parts[0] in ("_display", "_reporting", "_cli"):
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef):
                name, kind = node.name, node.returns
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                name, kind = node.target.id, node.annotation
            else:
                continue
            if re.search("cautions$|^warnings$|^doubts$", name):
                found[f"{path.name}:{node.lineno}"] = ast.unparse(kind)
    assert len(found) > 50
    assert [place for place, kind in found.items() if "Caution" not in kind] == []
    with pytest.raises(TypeError):
        Caution("Take care.")
