# What the assemble study searches when a space names no ensemble.* or decode.* setting.
ensemble.size: {low: 1, high: 4}
decode.beam_size: [1, 3, 5, 8]
decode.length_penalty: {low: 0.5, high: 1.6}
decode.precision: [auto, int8]
decode.shortlist: [null, 64]
