"""The sparse and classical learners that the paper's SVM is compared with."""
