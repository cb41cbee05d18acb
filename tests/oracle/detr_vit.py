"""Makes a tiny DETR and ViT, and stores what PyTorch computes with them and with the pretrained ones.

pip install pillow timm torchvision
python tests/oracle/detr_vit.py
"""

import json
import math
import random
import shutil
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont
from safetensors.torch import save_file
from torchvision.ops import roi_align
from transformers.image_transforms import get_size_with_aspect_ratio

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "crates/sal-vision/tests/features/fixtures"
# The whole image, a word, a box less than a cell wide in a corner, and a point.
WORDS = [[0.0, 0.0, 1.0, 1.0], [0.12, 0.33, 0.42, 0.47], [0.99, 0.97, 1.0, 1.0], [0.7, 0.4, 0.7, 0.4]]


def scene() -> Image.Image:
    """A stop sign and a clock, which the pretrained DETR recognises."""
    image = Image.new("RGB", (331, 220), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 170, 331, 220), "darkolivegreen")
    draw.rectangle((86, 130, 93, 205), "grey")
    draw.regular_polygon((90, 88, 62), 8, fill="firebrick", outline="white", width=4)
    draw.text((90, 88), "STOP", "white", ImageFont.load_default(38), "mm")
    draw.rectangle((200, 30, 300, 195), "saddlebrown")
    draw.circle((250, 85), 43, "ivory", "black", 3)
    for hour in range(1, 13):
        x, y = math.sin(hour * math.pi / 6), -math.cos(hour * math.pi / 6)
        draw.text((250 + 33 * x, 85 + 33 * y), str(hour), "black", ImageFont.load_default(11), "mm")
    draw.line([(234, 74), (250, 85), (272, 68)], "black", 3)
    return image


def tiny_models() -> list[str]:
    def resnet_tiny(pretrained: bool = False, **options: Any) -> Any:
        resnet = timm.models.resnet
        shape = {"block": resnet.Bottleneck, "layers": (1, 2, 1, 2), "channels": (3, 4, 5, 6)}
        return resnet._create_resnet("resnet_tiny", False, **shape, **options)

    timm.models.register_model(resnet_tiny)
    layers = {"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 20}
    layers |= {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 12}
    # More than ten labels, since JSON sorts their ids as text.
    labels = {index: f"thing {index}" for index in range(12)}
    detr = transformers.DetrConfig(backbone="resnet_tiny", d_model=16, num_queries=9, id2label=labels, **layers)
    vit = transformers.ViTConfig(
        hidden_size=24, intermediate_size=20, num_hidden_layers=2, num_attention_heads=3, image_size=20, patch_size=4
    )
    torch.manual_seed(0)
    models = {
        "detr": (
            transformers.DetrForObjectDetection(detr),
            transformers.DetrImageProcessorPil(size={"shortest_edge": 150, "longest_edge": 260}),
        ),
        "vit": (
            transformers.ViTModel(vit, add_pooling_layer=False),
            transformers.ViTImageProcessorPil(size={"height": 20, "width": 20}, image_mean=[0.3, 0.5, 0.6]),
        ),
    }
    # Sharp attention tells the queries apart.
    gains = {"q_proj": 2.0, "k_proj": 2.0, "encoder_attn.o_proj": 4.0, "classifier": 2.0, "backbone": 1.4}
    for name, (model, processor) in models.items():
        for key, value in model.state_dict().items():
            if "position" in key or "token" in key:
                value.normal_(std=2.0)
            elif value.ndim > 1:
                gain = next((gain for part, gain in gains.items() if part in key), 1.0)
                value.normal_(std=gain / value[0].numel() ** 0.5)
                # Otherwise what ReLU's outputs have in common drowns their differences.
                value -= value.mean(1, keepdim=True)
            elif key.endswith(("weight", "running_var")):
                value.uniform_(0.6, 1.4)
            elif value.is_floating_point():
                value.normal_(std=0.1)
        out = ROOT / "tests/fixtures" / name
        shutil.rmtree(out, ignore_errors=True)
        model.save_pretrained(out)
        processor.save_pretrained(out)
    return [str(ROOT / "tests/fixtures" / name) for name in models]


def region_features(stage: torch.Tensor, boxes: torch.Tensor, height: int, width: int) -> torch.Tensor:
    rows = []
    for box in boxes * torch.tensor([width, height, width, height]):
        # With its default, adaptive sampling, torchvision takes no samples from an empty box.
        samples = 1 if box[0] == box[2] and box[1] == box[3] else -1
        rows.append(roi_align(stage, [box[None]], 7, 1 / 32, samples, aligned=True).mean((2, 3)))
    return torch.cat(rows)


@torch.inference_mode()
def expect(name: str, models: list[str], images: list[str], threshold: float, count: int, patch_step: int) -> None:
    detr = transformers.DetrForObjectDetection.from_pretrained(models[0])
    detr_processor = transformers.DetrImageProcessorPil.from_pretrained(models[0])
    vit = transformers.ViTModel.from_pretrained(models[1], add_pooling_layer=False)
    vit_processor = transformers.ViTImageProcessorPil.from_pretrained(models[1])
    stages = []
    detr.model.input_projection.register_forward_pre_hook(lambda _, inputs: stages.append(inputs[0]))
    tensors: dict[str, torch.Tensor] = {}
    labels = {}
    for file in images:
        image = Image.open(FIXTURES / file)
        pixels = detr_processor(image, return_tensors="pt").pixel_values
        output = detr(pixels)
        (found,) = detr_processor.post_process_object_detection(output, threshold)
        best = found["scores"].argsort(descending=True)[:count]
        boxes = found["boxes"][best].clamp(0, 1)
        labels[file] = [detr.config.id2label[label] for label in found["labels"][best].tolist()]
        print(name, file, labels[file], found["scores"].sort(descending=True).values)
        patches = vit(**vit_processor(image, return_tensors="pt")).last_hidden_state[0, 1:]
        results = {
            "logits": output.logits[0],
            "boxes": output.pred_boxes[0],
            "object boxes": boxes,
            "object features": region_features(stages[-1], boxes, *pixels.shape[2:]),
            "word features": region_features(stages[-1], torch.tensor(WORDS), *pixels.shape[2:]),
            "patches": patches[::patch_step],
        }
        tensors |= {f"{file} {kind}": value.contiguous() for kind, value in results.items()}
    save_file(tensors, FIXTURES / f"{name}.safetensors")
    settings = {"threshold": threshold, "count": count}
    expected = {"settings": settings, "words": WORDS, "patch_step": patch_step, "labels": labels}
    (FIXTURES / f"{name}.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    FIXTURES.mkdir(parents=True, exist_ok=True)
    image = scene()
    crops = {"scene.png": (0, 0, 331, 220), "tall.png": (60, 20, 101, 200), "sliver.png": (0, 80, 331, 85)}
    crops["dot.png"] = (90, 50, 92, 52)
    for file, box in crops.items():
        image.crop(box).save(FIXTURES / file, optimize=True)
    expect("tiny", tiny_models(), list(crops), threshold=0.42, count=5, patch_step=1)
    pretrained = ["facebook/detr-resnet-50", "google/vit-base-patch16-224"]
    expect("pretrained", pretrained, ["scene.png"], threshold=0.5, count=100, patch_step=15)

    random.seed(0)
    sizes = [(800, 800), (1333, 800), (1334, 800), (800, 1200), (2666, 5), (2666, 7), (2000, 1), (1, 1), (1335, 500)]
    sizes += [(random.randint(10, 5000), random.randint(10, 5000)) for _ in range(150)]
    cases = [[size, get_size_with_aspect_ratio(size[::-1], 800, 1333)[::-1]] for size in sizes]
    (FIXTURES / "sizes.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
