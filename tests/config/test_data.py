from mmengine.config import Config

from mmadashift.config.data import set_data_root


def test_data_root_reaches_wrapped_data_sets_and_evaluators():
    joined = dict(type="ConcatDataset", datasets=[dict(data_root="old/"), dict(data_root="old")])
    cfg = Config(
        dict(
            train_dataloader=dict(dataset=dict(type="RepeatDataset", dataset=joined)),
            val_evaluator=[dict(ann_file="old/a/val.json"), dict(ann_file="older/val.json")],
        )
    )
    set_data_root(cfg, "new")
    assert [part.data_root for part in cfg.train_dataloader.dataset.dataset.datasets] == ["new"] * 2
    assert [metric.ann_file for metric in cfg.val_evaluator] == ["new/a/val.json", "older/val.json"]
