"""The kernel SVM of Boț, Heinrich and Wanka (2011)."""
