"""`emface_r50` and its training step in eager PyTorch, as the peer for training speed."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        inner = width // 4
        first, second = conv_norm(inputs, inner, 1), conv_norm(inner, inner, 3, stride)
        self.path = nn.Sequential(
            first, nn.ReLU(True), second, nn.ReLU(True), conv_norm(inner, width, 1)
        )
        self.shortcut = conv_norm(inputs, width, 1, stride) if inputs != width else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu_()


class Level(nn.Module):
    """An RFP and its head."""

    def __init__(self, backgrounds: int) -> None:
        super().__init__()
        self.shared = nn.Conv2d(256, 256, 3, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(256) for _ in range(3))
        self.head = nn.Conv2d(256, 5 + backgrounds, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        branches = [
            (norm(functional.conv2d(x, self.shared.weight, None, 1, rate, rate)) + x).relu_()
            for norm, rate in zip(self.norms, (1, 3, 5), strict=True)
        ]
        y = self.head(sum(branches) / 3).flatten(2).mT.float()
        return torch.cat([y[..., :4], y[..., -1:] - y[..., 4:-1].amax(-1, keepdim=True)], -1)


class Emface(nn.Module):
    """Images to [N, A, 5]: the offsets, and the face's logit less the background's."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        widths, self.stages = (64, 256, 512, 1024, 2048), nn.ModuleList()
        for index, depth in enumerate((3, 4, 6, 3)):
            inputs, width = widths[index : index + 2]
            rest = (Bottleneck(width, width, 1) for _ in range(depth - 1))
            self.stages.append(nn.Sequential(Bottleneck(inputs, width, 2 if index else 1), *rest))
        self.laterals = nn.ModuleList(nn.Conv2d(width, 256, 1) for width in widths[1:])
        self.smooth = nn.ModuleList(nn.Conv2d(256, 256, 3, padding=1) for _ in range(3))
        self.extras = nn.ModuleList(conv_norm(256, 256, 3, 2) for _ in range(2))
        self.levels = nn.ModuleList(Level(1 if index else 3) for index in range(6))

    def forward(self, x: Tensor) -> Tensor:
        x, maps = self.stem(x), []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            maps.append(lateral(x := stage(x)))
        for index in 2, 1, 0:
            above = functional.interpolate(maps[index + 1], maps[index].shape[2:], mode="bilinear")
            maps[index] = self.smooth[index](maps[index] + above)
        for extra in self.extras:
            maps.append(extra(maps[-1]).relu_())
        return torch.cat([level(x) for level, x in zip(self.levels, maps, strict=True)], 1)


class Trainer:
    """SGD with mixed precision. It is given its matches, which favours it: ours makes its own."""

    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.backends.cudnn.benchmark = True
        self.network = Emface().to(self.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.network.parameters(), 1e-4, 0.9, weight_decay=5e-4)

    def step(self, pixels: Tensor, targets: Tensor, positive: Tensor) -> Tensor:
        images = (pixels.to(self.device).permute(0, 3, 1, 2).float() - 117) / 58
        with torch.autocast(self.device, torch.bfloat16):
            outputs = self.network(images)
        margin = outputs[..., 4]
        rank = margin.masked_fill(positive, -torch.inf).argsort(1, descending=True).argsort(1)
        counted = positive | (rank < 3 * positive.sum(1, keepdim=True).clamp(min=1))
        entropy = functional.softplus(torch.where(positive, -margin, margin))
        distance = functional.smooth_l1_loss(outputs[..., :4], targets, reduction="none").sum(-1)
        loss = (entropy * counted + distance * positive).sum() / positive.sum().clamp(min=1)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()
