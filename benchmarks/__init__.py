"""Each case runs ecgclip and its baseline in one run, checks that they agree, and gives the ratio."""
