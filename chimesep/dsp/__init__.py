"""Signal processing. Sample rates are in Hz, and arrays have these shapes:

    signal       (samples, channels)         full scale is 1
    spectra      (frames, channels, bins)    complex STFT
    magnitudes   (frames, bins or bands)     linear, not dB

`Stft` and `MelBank` also accept a mono signal of shape (samples,).
"""
