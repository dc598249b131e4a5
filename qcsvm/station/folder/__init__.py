"""The adapter behind `qcsvm watch`, which inspects photos as they arrive in a folder."""
