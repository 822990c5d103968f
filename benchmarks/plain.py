"""The baselines: typical timm and torchvision code in fp32. This file does not import promm.

python plain.py predict BACKBONE DIRECTORY...  one forward pass; prints the elapsed seconds after each directory
python plain.py export BACKBONE FILE           prints the seconds of an unverified ONNX export
python plain.py train SOURCE TARGET SIZE N     prints a timestamp after each of N steps on ProMM's 144 images
python plain.py train_small SOURCE TARGET N    the same for the network and the 80 images of `small`
"""

import sys
import time
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TO_TENSOR = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


class ImageDataset(Dataset):
    def __init__(self, directories, *views):
        self.paths = sorted(path for directory in directories for path in Path(directory).rglob("*.*"))
        self.views = [transforms.Compose([*view, *TO_TENSOR]) for view in views]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        return [view(image) for view in self.views]


def create_loader(dataset, batch_size, **options):
    return DataLoader(dataset, batch_size, num_workers=4 if DEVICE == "cuda" else 0, **options)


def load_backbone(backbone):
    options = {"img_size": 224} if backbone.startswith("vit") else {}
    return timm.create_model(backbone, pretrained=True, num_classes=0, **options).eval()


def time_prediction(backbone, *directories):
    start_time = time.perf_counter()
    model = load_backbone(backbone).to(DEVICE)
    for directory in directories:
        with torch.inference_mode():
            for (images,) in create_loader(ImageDataset([directory], [transforms.Resize((224, 224))]), 32):
                model(images.to(DEVICE)).cpu()
        print(time.perf_counter() - start_time)


def time_export(backbone, path):
    start_time = time.perf_counter()
    example, shapes = (torch.zeros(2, 3, 224, 224),), [{0: torch.export.Dim("batch")}]
    torch.onnx.export(load_backbone(backbone), example, path, dynamic_shapes=shapes, verbose=False)
    print(time.perf_counter() - start_time)


def time_training(source, target, size, step_count):
    size = int(size)
    weak = [transforms.Resize((size * 8 // 7,) * 2), transforms.RandomHorizontalFlip(), transforms.RandomCrop(size)]
    datasets = [
        (ImageDataset([source], weak), 24),
        (ImageDataset([target], weak), 24),
        (ImageDataset([target], weak, [*weak, transforms.RandAugment()]), 48),
    ]
    backbone = timm.create_model("resnet34.tv_in1k", pretrained=True, num_classes=512)
    optimizer_class = partial(torch.optim.SGD, lr=1e-3, momentum=0.9, weight_decay=5e-4, nesterov=True)
    run_steps(backbone, optimizer_class, datasets, int(step_count))


def time_small_training(source, target, step_count):
    weak = [transforms.RandomResizedCrop(32, (0.5, 1)), transforms.RandomHorizontalFlip()]
    strong = [*weak, transforms.RandomAffine(15, (0.1, 0.1), shear=8), transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)]
    strong += [transforms.RandomInvert(0.2), transforms.RandomApply([transforms.GaussianBlur(3)])]
    datasets = [
        (ImageDataset([source], strong), 24),
        (ImageDataset([target], strong), 8),
        (ImageDataset([target], weak, strong), 24),
    ]
    backbone = timm.create_model("resnet18.tv_in1k", pretrained=True)
    del backbone.layer1[1], backbone.layer2[1], backbone.layer3[1]
    backbone.layer4, backbone.fc = torch.nn.Identity(), torch.nn.Linear(256, 128)
    run_steps(backbone, torch.optim.AdamW, datasets, int(step_count))


def run_steps(backbone, optimizer_class, datasets, step_count):
    """The loss is only FixMatch's, which makes this a little cheaper than ProMM's step."""
    iterators = [
        iter(create_loader(dataset, batch_size, sampler=RandomSampler(dataset, num_samples=batch_size * step_count)))
        for dataset, batch_size in datasets
    ]
    head = torch.nn.Linear(backbone.fc.out_features, 7, bias=False).to(DEVICE)
    optimizer = optimizer_class([*backbone.to(DEVICE).parameters(), *head.parameters()])
    for _ in range(step_count):
        (source_images,), (target_images,), unlabeled_views = map(next, iterators)
        labeled, unlabeled = (
            head(normalize(backbone(torch.cat(images).to(DEVICE)))) / 0.05
            for images in ((source_images, target_images), unlabeled_views)
        )
        (weak, strong), labels = unlabeled.chunk(2), torch.arange(len(labeled), device=DEVICE) % 7
        loss = cross_entropy(labeled, labels) + cross_entropy(strong, weak.argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        print(time.perf_counter())


if __name__ == "__main__":
    commands = {"predict": time_prediction, "export": time_export, "train": time_training}
    (commands | {"train_small": time_small_training})[sys.argv[1]](*sys.argv[2:])
