# Sentences of the Arabic Speech Commands: "move left three ok". Each word is named by its English
# meaning. The corpus has only single words, so this grammar is ours.
slots:
  - name: action
    words: [close, disable, enable, enter, move, open, receive, record, rotate, send]
  - name: direction
    words: [backward, down, forward, left, next, previous, right, up, zoom-in, zoom-out]
  - name: digit
    words: [zero, one, two, three, four, five, six, seven, eight, nine]
  - name: other
    words: [cancel, digit, direction, no, ok, options, start, stop, undo, yes]

# The number of phones in each Arabic word.
phones: {
  close: 6, disable: 6, enable: 6, enter: 6, move: 6,
  open: 4, receive: 8, record: 6, rotate: 6, send: 6,
  backward: 4, down: 6, forward: 5, left: 5, next: 5,
  previous: 6, right: 5, up: 5, zoom-in: 6, zoom-out: 6,
  zero: 4, one: 5, two: 5, three: 6, four: 7,
  five: 5, six: 4, seven: 5, eight: 8, nine: 5,
  cancel: 6, digit: 4, direction: 6, no: 2, ok: 7,
  options: 7, start: 5, stop: 7, undo: 7, yes: 5}
