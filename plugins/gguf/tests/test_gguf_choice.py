import pytest

import modelsizer
from modelsizer.plugin import Origin
from modelsizer_gguf.choice import Offers, offer_of

REPOSITORY = [
    "BF16/Model-30B-BF16-00001-of-00002.gguf",
    "BF16/Model-30B-BF16-00002-of-00002.gguf",
    "Model-30B-IQ4_XS.gguf",
    "Model-30B-Q4_0.gguf",
    "Model-30B-Q4_K_S.gguf",
    "Model-30B-UD-Q2_K_XL.gguf",
    "Model-30B.imatrix.gguf",
    "README.md",
    "mmproj-F16.gguf",
    "mmproj-F32.gguf",
    "model-30b.q8_0.GGUF",
    "mtp-Model-30B-Q8_0.gguf",
]


def choose(names, variant=None):
    return Offers(names).choose(Origin(name="repo", variant=variant))


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("Qwen3-8B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"),
        ("QwQ-32B.i1-IQ2_XXS.gguf", "IQ2_XXS"),
        ("qwen2.5-7b-instruct-fp16-00001-of-00004.gguf", "F16"),
        ("gemma-3-27b-it-q4_0.gguf", "Q4_0"),
        ("model_q5_k_m.gguf", "Q5_K_M"),
        ("Model-BF16-Q4_0_4_8.gguf", "Q4_0_4_8"),
        ("Q6_K/model.gguf", "Q6_K"),
        ("gpt-oss-20b-MXFP4_MOE.gguf", "MXFP4_MOE"),
        ("Qwen3-8B.gguf", None),
    ],
)
def test_the_quant_in_a_name(name, tag):
    assert offer_of(name).tag == tag


def test_with_no_name_the_nearest_to_q4_k_m_is_taken_and_said():
    chosen, (warning,) = choose(REPOSITORY)
    assert chosen.parts == ("Model-30B-Q4_K_S.gguf",)
    assert "Q4_K_S is used" in warning
    offers = Offers(REPOSITORY)
    variants = [offers.variant(offer) for offer in offers.quants_of(chosen)]
    assert variants == ["BF16", "IQ4_XS", "Q4_0", "Q4_K_S", "UD-Q2_K_XL", "Q8_0"]


@pytest.mark.parametrize(
    ("variant", "file"),
    [("bf16", 0), ("Q2_K_XL", 5), ("ud-q2_k_xl", 5), ("mmproj", 8), ("Q8_0", 10), ("mtp-Model-30B-Q8_0", 11)],
)
def test_a_variant_names_its_file(variant, file):
    assert choose(REPOSITORY, variant)[0].parts[0] == REPOSITORY[file]


def test_a_missing_or_ambiguous_quant_lists_the_choices():
    with pytest.raises(modelsizer.NotFoundError, match="IQ4_XS"):
        choose(REPOSITORY, "Q3_K_M")
    with pytest.raises(modelsizer.UsageError, match="a-Q8_0, b-Q8_0"):
        choose(["a-Q8_0.gguf", "b-Q8_0.gguf"], "Q8_0")


def test_among_several_models_a_projector_goes_by_name():
    offers = Offers(["a-Q8_0.gguf", "b-Q8_0.gguf", "mmproj-b-f16.gguf"])
    assert offers.projector_for(offer_of("a-Q8_0.gguf")) is None
    assert offers.projector_for(offer_of("b-Q8_0.gguf")).parts == ("mmproj-b-f16.gguf",)


@pytest.fixture
def folder(tmp_path, write_gguf):
    for index in range(2):

        def place(writer, index=index):
            writer.add_uint16("split.no", index)
            writer.add_uint16("split.count", 2)

        tensors = {f"blk.{index}.ffn_up.weight": ("F16", (512, 256))}
        write_gguf(tmp_path / "F16" / f"m-F16-0000{index + 1}-of-00002.gguf", tensors, prepare=place)
    write_gguf(tmp_path / "m-Q4_K_M.gguf", {"blk.0.ffn_up.weight": ("Q4_K", (512, 256))})
    write_gguf(tmp_path / "m-Q5_K_M.gguf", {"blk.0.ffn_up.weight": ("Q6_K", (512, 256))})
    write_gguf(tmp_path / "mmproj-F16.gguf", {"mm.0.weight": ("F16", (8, 8))}, architecture="clip")
    return tmp_path


def test_parts_add_up_and_the_projector_stands_apart(folder):
    weights = modelsizer.size(f"{folder}:f16").weights
    assert (weights.bytes, weights.projector_bytes) == (2 * 512 * 256 * 2, 128)
    assert modelsizer.size(folder / "F16" / "m-F16-00002-of-00002.gguf").weights.bytes == weights.bytes


@pytest.mark.parametrize("quant", ["q5_k_m", "Q5_K"])
def test_a_real_file_wins_over_a_prediction(folder, quant):
    size = modelsizer.size(folder, quant=quant)
    assert (size.weights.bytes, size.weights.basis) == (512 * 210, "exact")
    assert not any("No quant was named" in warning for warning in size.warnings)


def test_one_part_never_passes_for_the_whole(folder):
    renamed = (folder / "F16" / "m-F16-00001-of-00002.gguf").rename(folder / "renamed.gguf")
    with pytest.raises(modelsizer.DamagedFileError, match="part 1 of 2"):
        modelsizer.size(renamed)
    with pytest.raises(modelsizer.NotFoundError, match="m-F16-00001-of-00002"):
        modelsizer.size(f"{folder}:F16")
