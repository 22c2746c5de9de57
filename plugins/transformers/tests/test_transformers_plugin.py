"""What holds whether or not the extra is installed. The tests that need it are with the whole product's."""

import json
import subprocess
import sys

import modelsizer
import modelsizer_transformers


def test_without_the_extra_the_answer_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(modelsizer_transformers, "find_spec", lambda name: None)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "xglm"}))
    answer = modelsizer.size(tmp_path, plugin="transformers")
    assert answer.parameters.total is None
    assert "[transformers]" in answer.unknown[0]


def test_loading_the_plugin_imports_neither_library():
    folder = modelsizer_transformers.__path__[0]
    script = f"import sys; sys.path.append({folder!r} + '/..'); import modelsizer_transformers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "transformers"}.isdisjoint(loaded)
