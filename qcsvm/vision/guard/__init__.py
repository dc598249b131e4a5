"""The guard, which stops photos that are unlike the training photos.

It judges two sets of numbers. The four measures (appearance.py) describe a photo as a whole, and
must lie within a range called the envelope. The departures (reference.py) say by how many
standard deviations the photo's detail differs from that of the training photos.
"""
