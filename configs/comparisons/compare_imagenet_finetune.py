_base_ = "../imagenet/imagenet_adashift_b_finetune.py"

rows = {
    f"{epochs}e-lr{rate}": dict(
        options={"train_cfg.max_epochs": epochs, "optim_wrapper.optimizer.lr": rate}, paper=paper
    )
    for epochs, rate, paper in [
        (30, 0.03, 79.2),
        (30, 0.05, 79.1),
        (45, 0.03, 79.5),
        (45, 0.05, 79.7),
    ]
}
