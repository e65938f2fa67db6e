# A new task by inheritance: 11 classes, in images/SPLIT/*.jpg and masks/SPLIT/*.png.
_base_ = "../kitti_materials_adashift_b.py"

classes = ["Sky", "Building", "Pole", "Road", "Pavement", "Tree"]
classes += ["SignSymbol", "Fence", "Car", "Pedestrian", "Bicyclist"]
camvid = dict(type="BaseSegDataset", data_root="data/camvid", metainfo=dict(classes=classes))
train_folders = dict(img_path="images/train", seg_map_path="masks/train")
val_folders = dict(img_path="images/val", seg_map_path="masks/val")

train_dataloader = dict(dataset=dict(**camvid, data_prefix=train_folders))
val_dataloader = test_dataloader = dict(dataset=dict(**camvid, data_prefix=val_folders))
model = dict(decode_head=dict(num_classes=len(classes)))
