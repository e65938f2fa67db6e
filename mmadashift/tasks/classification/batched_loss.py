"""A classifier's loss for a whole batch at once, with mixup and CutMix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmpretrain.evaluation import Accuracy
from mmpretrain.models import (
    ClsDataPreprocessor,
    ClsHead,
    CrossEntropyLoss,
    CutMix,
    ImageClassifier,
    LabelSmoothLoss,
    Mixup,
    RandomBatchAugment,
)
from torch import Tensor

from ..batched import (
    BatchedLoss,
    ImageStacker,
    Stack,
    Tensors,
    preprocessed,
    require,
    require_stock,
)


@dataclass(frozen=True)
class LabelStacker:
    images: ImageStacker
    num_classes: int
    mixes: bool

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Stack] | None:
        if (stacks := self.images(batch)) is None:
            return None
        samples = batch["data_samples"]
        if any(hasattr(each, "gt_score") or not hasattr(each, "gt_label") for each in samples):
            return None
        labels = [each.gt_label for each in samples]
        if {each.shape for each in labels} != {(1,)}:
            return None
        if not all(0 <= label < self.num_classes for label in torch.cat(labels).tolist()):
            return None
        if (
            torch.as_tensor(stacks["sizes"].rows)
            .eq(torch.tensor(stacks["images"].row_shape[1:]))
            .all()
        ):
            del stacks["sizes"]
        stacks["labels"] = Stack(labels, (1,), torch.long)
        if self.mixes:  # Room for what the step draws. As it is, it mixes nothing.
            stacks["partners"] = Stack.of(torch.arange(len(labels)))
            stacks["shares"] = Stack.of(torch.tensor([[1.0, 0.0], [1.0, 0.0]]))
            stacks["cut"] = Stack.of(torch.zeros(2, 2, dtype=torch.long))
        return stacks


class ClassificationLoss(BatchedLoss):
    """For cross-entropy, with or without label smoothing, on images with one label."""

    def __init__(self, model: Any) -> None:
        require_stock(model, ImageClassifier, "forward loss", "classifier")
        head, preprocessor = model.head, model.data_preprocessor
        require_stock(head, ClsHead, "loss _get_loss", "head")
        require_stock(preprocessor, ClsDataPreprocessor, "forward", "preprocessor")
        loss, mixing = head.loss_module, preprocessor.batch_augments
        smooths = isinstance(loss, LabelSmoothLoss)
        require_stock(loss, LabelSmoothLoss if smooths else CrossEntropyLoss, "forward", "loss")
        inner = loss.ce if smooths else loss
        require(inner.class_weight is None and inner.pos_weight is None, "the loss has weights")
        classes = getattr(head, "num_classes", 0)
        require(classes, "the head does not name its classes")
        if preprocessor.to_onehot:
            require(preprocessor.num_classes == classes, "the preprocessor has other classes")
            require(not head.cal_acc, "the head has cal_acc with one-hot labels")
        if mixing is not None:
            require_stock(mixing, RandomBatchAugment, "__call__", "batch augmentation")
            for each in filter(None, mixing.augments):
                kind = CutMix if isinstance(each, CutMix) else Mixup
                require_stock(each, kind, "__call__ mix", "batch augmentation")
        if smooths:  # It would note this in its first call, which would count as a change.
            loss.num_classes = loss.num_classes or classes
        self.model, self.mixing = model, mixing
        # Label smoothing would read the labels from the device to make them one-hot.
        self.takes_one_hot = smooths or preprocessor.to_onehot
        self.bypassed = [model, preprocessor]
        mixes = mixing is not None and preprocessor.to_onehot
        self.stacker = LabelStacker(ImageStacker(preprocessor.pad_size_divisor), classes, mixes)

    def draw(self, tensors: Tensors) -> None:
        """The draws are mmpretrain's, in its order."""
        if "partners" not in tensors:
            return
        choice = np.random.choice(len(self.mixing.augments), p=self.mixing.probs)
        if (augment := self.mixing.augments[choice]) is None:
            return
        of_pixels = of_labels = np.random.beta(augment.alpha, augment.alpha)
        tensors["partners"].copy_(torch.randperm(len(tensors["partners"])))
        if isinstance(augment, CutMix):
            size = tensors["images"].shape[2:]
            (top, bottom, left, right), of_labels = augment.cutmix_bbox_and_lam(size, of_labels)
            tensors["cut"].numpy()[:], of_pixels = [[top, left], [bottom, right]], 1
        tensors["shares"].numpy()[:] = [[own, 1 - own] for own in (of_pixels, of_labels)]

    def __call__(self, tensors: Tensors) -> dict[str, Tensor]:
        head, preprocessor = self.model.head, self.model.data_preprocessor
        images = preprocessed(tensors, preprocessor, preprocessor.pad_value)
        targets = labels = tensors["labels"][:, 0]
        if self.takes_one_hot:
            targets = (
                labels[:, None] == torch.arange(head.num_classes, device=labels.device)
            ).float()
        if "partners" in tensors:
            images, targets = _mixed(images, targets, tensors)
        logits = self.model(images, mode="tensor")
        terms = dict(loss=head.loss_module(logits, targets, avg_factor=len(logits)))
        if head.cal_acc:
            scores = Accuracy.calculate(logits, labels, topk=head.topk)
            terms |= {f"accuracy_top-{k}": a for k, a in zip(head.topk, scores, strict=True)}
        return terms


def _mixed(images: Tensor, targets: Tensor, tensors: Tensors) -> tuple[Tensor, Tensor]:
    """Mixup and CutMix as one formula, so that one graph serves both."""
    of_pixels, of_labels = tensors["shares"]
    other_images, other_targets = (
        x.index_select(0, tensors["partners"]) for x in (images, targets)
    )
    (top, left), (bottom, right) = tensors["cut"]
    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
    is_cut = ((rows >= top) & (rows < bottom))[:, None] & (columns >= left) & (columns < right)
    return (
        torch.where(is_cut, other_images, of_pixels[0] * images + of_pixels[1] * other_images),
        of_labels[0] * targets + of_labels[1] * other_targets,
    )
