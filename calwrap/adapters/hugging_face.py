"""Load `hf:NAME_OR_FOLDER`: a classifier of text or of images."""

from typing import Any

from calwrap.schema.errors import CalwrapError, cause, listing, missing_extra
from calwrap.system.notices import note

PREFIX = "hf:"


def load_classifier(name: str) -> Any:
    """No code from the hub is run."""
    try:
        import transformers
        from transformers.models.auto import modeling_auto
    except ImportError as error:
        raise missing_extra(PREFIX, "hf") from error
    note(f"Loading {name}")
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        of_images = config.model_type in modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
        kind = "AutoModelForImageClassification" if of_images else "AutoModelForSequenceClassification"
        module, loaded = getattr(transformers, kind).from_pretrained(
            name, output_loading_info=True, trust_remote_code=False
        )
    except Exception as error:  # transformers, the hub and safetensors each have their own types
        raise CalwrapError(f"{PREFIX}{name} is not a classifier that loads: {cause(error)}.") from error
    own = config.architectures or []
    if loaded["missing_keys"] or any("ForToken" in each or "ForQuestion" in each for each in own):
        raise CalwrapError(
            f"{PREFIX}{name} is {listing(own) or 'a model'}, which has no trained head that classifies a whole input. "
            "Fine-tune it first."
        )
    return module.float()
