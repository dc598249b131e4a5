"""Finding the part in a photo, and cutting it out upright.

A template of the part's edges is learnt from good photos. A part that lies alone on a plain
background, called the belt, gets an outline too. Anything else is located as a whole scene.
"""
