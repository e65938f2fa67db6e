_base_ = ["../imagenet_adashift_b.py", "../_base_/resnet_rows.py"]

rows = {"relu": dict(paper=77.2), "adashift-b": dict(paper=79.9)}
