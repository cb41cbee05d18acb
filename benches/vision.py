"""Times region features (DETR) and patches (ViT) beside PyTorch on a CPU, after checking that they agree.

Both sides go from decoded pixels to features, in f32, one image at a time, and take turns. PyTorch runs in inference
mode with channels last, with DETR's batch norms folded into its convolutions, and with its linear layers packed for
oneDNN unless --blas is given. It is timed with transformers' faster, torchvision processor, and checked with the
Pillow one, which sal follows. Its tuning guide also advises the two variables below.

    pip install pillow timm torchvision
    cargo build -p sal-vision --example features_speed
    THP_MEM_ALLOC_ENABLE=1 LD_PRELOAD=libtcmalloc_minimal.so.4 \\
        python benches/vision.py --sal target/debug/examples/features_speed PHOTO...
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image, ImageOps
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.ops import roi_align

MODELS = ["facebook/detr-resnet-50", "google/vit-base-patch16-224"]
TOLERANCE = 1e-3
# Twenty boxes the size of words.
WORDS = [[x / 4, y / 5, x / 4 + 0.17, y / 5 + 0.06] for x in range(4) for y in range(5)]

Work = Callable[[Image.Image, Any], torch.Tensor]


def fold_batch_norms(module: torch.nn.Module) -> None:
    conv: Any = None
    for name, child in module.named_children():
        if isinstance(child, torch.nn.Conv2d):
            conv = child
        elif type(child).__name__ == "DetrFrozenBatchNorm2d":
            mean, variance, weight, bias = map(child.get_buffer, ["running_mean", "running_var", "weight", "bias"])
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, None, mean, variance, 1e-5, weight, bias)
            setattr(module, name, torch.nn.Identity())
        else:
            fold_batch_norms(child)


def tune(model: Any, blas: bool) -> Any:
    fold_batch_norms(model)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and not blas:
            weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 200)
            packed = partial(
                torch.ops.mkldnn._linear_pointwise, W=weight, B=layer.bias, attr="none", scalars=[], algorithm=""
            )
            setattr(layer, "forward", packed)
    return model.to(memory_format=torch.channels_last)


def prepare(image: Image.Image, processor: Any) -> torch.Tensor:
    pixels: torch.Tensor = processor(image, return_tensors="pt").pixel_values
    return pixels.contiguous(memory_format=torch.channels_last)


def peer_regions(folder: str, blas: bool) -> Work:
    model = tune(transformers.DetrForObjectDetection.from_pretrained(folder), blas)
    stages: list[torch.Tensor] = []
    model.model.input_projection.register_forward_pre_hook(lambda _, inputs: stages.append(inputs[0]))

    def run(image: Image.Image, processor: Any) -> torch.Tensor:
        pixels = prepare(image, processor)
        (found,) = processor.post_process_object_detection(model(pixels), 0.5)
        objects = found["boxes"][found["scores"].argsort(descending=True)].clamp(0, 1)
        boxes = torch.cat([torch.tensor(WORDS), objects]) * torch.tensor([pixels.shape[3], pixels.shape[2]] * 2)
        features: torch.Tensor = roi_align(stages.pop(), [boxes], 7, 1 / 32, aligned=True).mean((2, 3))
        return features

    return run


def peer_patches(folder: str, blas: bool) -> Work:
    model = tune(transformers.ViTModel.from_pretrained(folder, add_pooling_layer=False), blas)
    return lambda image, processor: model(prepare(image, processor)).last_hidden_state[0, 1:]


@torch.inference_mode()
def compare(name: str, peer: Work, folder: str, sal: subprocess.Popen[str], photos: list[Path], runs: int) -> None:
    def ask(photo: Path) -> tuple[float, torch.Tensor]:
        assert sal.stdin and sal.stdout
        print(json.dumps([name, str(photo), WORDS]), file=sal.stdin, flush=True)
        seconds, values = json.loads(sal.stdout.readline())
        return seconds, torch.tensor(values)

    exact, fast = (transformers.AutoImageProcessor.from_pretrained(folder, backend=b) for b in ["pil", "torchvision"])
    images, worst = [Image.open(photo).convert("RGB") for photo in photos], 0.0
    for photo, image in zip(photos, images):
        got, want = ask(photo)[1], peer(image, exact).flatten()
        error = float((got - want).abs().max() / want.abs().max()) if got.shape == want.shape else float("nan")
        if not error <= TOLERANCE:
            sys.exit(f"{name} of {photo.name}: {len(got)} and {len(want)} values, relative error {error:.1e}")
        worst = max(worst, error)

    ours, theirs = [0.0] * runs, [0.0] * runs
    for run in range(runs):
        for photo, image in zip(photos, images):
            ours[run] += ask(photo)[0] / len(photos)
            start = time.perf_counter()
            peer(image, fast)
            theirs[run] += (time.perf_counter() - start) / len(photos)
            # Lets OpenMP's threads stop spinning.
            time.sleep(0.05)
    cells = [
        f"{median(times) * 1e3:.0f} ms ({min(times) * 1e3:.0f} to {max(times) * 1e3:.0f})" for times in (ours, theirs)
    ]
    print(f"| {name} | {' | '.join(cells)} | {median(theirs) / median(ours):.2f}x | {worst:.1e} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sal", type=Path, required=True, help="the features_speed example")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--blas", action="store_true", help="leave PyTorch's linear layers as they are")
    parser.add_argument("photos", type=Path, nargs="+")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    detr, vit = (snapshot_download(model, allow_patterns=["*config.json", "model.safetensors"]) for model in MODELS)
    works = [("regions", peer_regions(detr, args.blas), detr), ("patches", peer_patches(vit, args.blas), vit)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [args.sal.resolve(), detr, vit], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as sal,
    ):
        # JPEG decoders round differently, so both sides read the same PNGs.
        photos = [Path(scratch, f"{index}-{photo.stem}.png") for index, photo in enumerate(args.photos)]
        for photo, copy in zip(args.photos, photos):
            ImageOps.exif_transpose(Image.open(photo)).convert("RGB").save(copy, compress_level=1)
        print(f"{len(photos)} images, {args.runs} runs, {torch.get_num_threads()} threads; times are for one image\n")
        print("| Work | sal | PyTorch | Speed-up | Relative error |\n| --- | --- | --- | --- | --- |")
        for name, peer, folder in works:
            compare(name, peer, folder, sal, photos, args.runs)


if __name__ == "__main__":
    main()
