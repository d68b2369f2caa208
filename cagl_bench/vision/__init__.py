"""Networks and batched augmentation."""
