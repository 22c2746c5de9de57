"""Settings that vLLM refuses, whatever the memory."""

import pytest

from modelsizer.plugin import SettingsError, Status

YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 4096}


def test_a_context_beyond_the_limit_does_not_fit(plan, make_model):
    model = make_model(max_context=5000)
    answer = plan(model, context=5001)
    assert (answer.status, answer.marginal, answer.max_context_tokens) == (Status.DOES_NOT_FIT, False, 5000)
    assert [way.arguments for way in answer.alternatives] == [("--context", "5000")]
    assert plan(model, context=5000).status is Status.FITS


def test_a_changed_config_may_lift_the_limit(plan, make_model):
    answer = plan(make_model(max_context=5000), "--hf-overrides {}", context=9000)
    assert (answer.status, answer.max_context_tokens) == (Status.FITS, 9000)


@pytest.mark.parametrize(
    ("keys", "max_context", "version", "limit"),
    [
        ({"rope_scaling": {"type": "linear", "factor": 2}}, 4096, None, 8192),
        ({"model_max_length": 6000}, 4096, None, 6000),
        ({"rope_scaling": YARN, "max_position_embeddings": 4096}, 16384, "0.29", 16384),
        ({"rope_scaling": YARN, "max_position_embeddings": 4096}, 16384, "0.30", 4096),
    ],
)
def test_the_limit_is_derived_as_vllm_derives_it(plan, make_model, keys, max_context, version, limit):
    model = make_model(keys=keys, max_context=max_context)
    verdicts = [plan(model, context=tokens, version=version).status for tokens in (limit, limit + 1, None)]
    assert verdicts == [Status.FITS, Status.DOES_NOT_FIT, Status.FITS]


def test_without_chunked_prefill_a_batch_must_hold_the_context(plan):
    flags = "--no-enable-chunked-prefill --max-num-batched-tokens 512"
    assert plan(flags=flags, context=513).status is Status.DOES_NOT_FIT
    assert plan(flags=flags, context=None).context_tokens == 512


def test_a_batch_has_a_token_for_each_sequence(plan):
    with pytest.raises(SettingsError, match="less than the 256 sequences"):
        plan(flags="--max-num-batched-tokens 128 --max-num-seqs 256")
    assert "--max-num-batched-tokens 9000" in " ".join(plan(flags="--max-num-seqs 9000").command)


def test_the_model_is_named_once(plan):
    assert "--model" not in plan(flags="--model org/model --port 80").command
