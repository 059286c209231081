/* One channel in shared memory: both of its lanes, on each path that shm.cpp can choose. */

#define STARTS 4
#define MOST_PIECES 3
#define RING 2

mtype = { STANDARD, READY, ALTERNATING, PIPE, STAGED, INLINE, WRITTEN, PULLED };
mtype mode, path;

#define SEND 0
#define RECEIVE 1

/* Flags. FILLED is followed by one more for each slot, which only INLINE uses. */
#define NONE 0
#define STARTED 1
#define DRAINED 2
#define FILLED 3
byte flag[FILLED + 2];

typedef Lane { byte open, gate, lag, signal, close };
Lane lane[2];
byte pieces, slots;

/* A piece is known by its number, counted across starts. 0 is the user's own data, or nothing. */
byte source[MOST_PIECES], slot[2 * MOST_PIECES], target[MOST_PIECES];
byte finished[2];      /* starts after which the user has done with the buffer */
bool is_lent[2];       /* between a start and its wait */

#define word(which) flag[which + (which == FILLED && path == INLINE -> count % slots : 0)]
#define raise_flag(which, value) word(which) = (which == NONE -> 0 : value)
#define await_flag(which, lag, value) (which == NONE || word(which) + lag >= value)

inline write_target(value) {
  /* A ready message may come before its start, but not while the last one is in use. */
  assert(is_lent[RECEIVE] || mode == READY);
  assert(target[piece] == 0);
  target[piece] = value
}

inline copy() {
  if
  :: path == WRITTEN && side == SEND -> write_target(source[piece])
  :: path == PULLED && side == RECEIVE -> assert(is_lent[SEND]); write_target(source[piece])
  :: (path == STAGED || path == INLINE) && side == SEND ->
     assert(slot[count % slots] == 0);
     slot[count % slots] = source[piece]
  :: (path == STAGED || path == INLINE) && side == RECEIVE ->
     write_target(slot[count % slots]);
     slot[count % slots] = 0
  :: else
  fi
}

/* A pipe's messages differ in length. */
#define length (mode == PIPE -> 1 + start % pieces : pieces)
#define opened (mode == PIPE -> count + 1 : start)

proctype Stream(bit side) {
  byte start, piece, count, i;
  for (start : 1 .. STARTS) {
    /* What the user promises of a ready send, and what a schedule ensures of an alternating one. */
    side == RECEIVE || mode != READY || finished[RECEIVE] + 1 >= start;
    side == RECEIVE || mode != ALTERNATING || finished[RECEIVE] + 2 >= start;
    d_step {
      for (i : 0 .. length - 1) { source[i] = (side == SEND -> count + i + 1 : source[i]) }
      is_lent[side] = true
    }

    for (piece : 0 .. length - 1) {
      if :: piece == 0 || mode == PIPE -> raise_flag(lane[side].open, opened) :: else fi;
      await_flag(lane[side].gate, lane[side].lag, count + 1);
      d_step { copy() }
      raise_flag(lane[side].signal, count + 1);
      count++
    }
    await_flag(lane[side].close, 0, (mode == PIPE -> count : start));

    d_step {
      is_lent[side] = false;
      for (i : 0 .. length - 1) {
        assert(side == SEND || target[i] == count - length + i + 1)
      }
    }
    d_step {
      for (i : 0 .. MOST_PIECES - 1) {
        if :: side == SEND -> source[i] = 0 :: else -> target[i] = 0 fi
      }
      finished[side] = start
    }
  }
}

init {
  bool is_ring;
  atomic {
    if :: mode = STANDARD :: mode = READY :: mode = ALTERNATING :: mode = PIPE fi;
    if
    :: path = STAGED; select (pieces : 1 .. MOST_PIECES)
    :: mode != PIPE -> path = INLINE; pieces = 1
    :: path = WRITTEN; pieces = 1
    :: mode == STANDARD -> path = PULLED; pieces = 1
    fi;

    /* Staging */
    is_ring = path == STAGED && (mode == PIPE || (mode == STANDARD && 2 * pieces > 2 * RING));
    slots = (is_ring -> RING : (mode == READY -> pieces : 2 * pieces));

    /* staged_lane, direct_lane and pulled_lane */
    lane[SEND].signal = FILLED;
    lane[RECEIVE].gate = FILLED;
    if
    :: is_ring -> lane[SEND].gate = DRAINED; lane[SEND].lag = RING; lane[RECEIVE].signal = DRAINED
    :: path == PULLED ->
       lane[SEND].close = DRAINED; lane[RECEIVE].signal = DRAINED; lane[RECEIVE].close = FILLED
    :: else
    fi;

    /* add_handshake */
    if
    :: path == WRITTEN && mode != READY ->
       lane[RECEIVE].open = STARTED; lane[SEND].gate = STARTED
    :: (path == STAGED || path == INLINE) && mode == STANDARD ->
       lane[RECEIVE].open = STARTED; lane[SEND].close = STARTED
    :: else
    fi;

    run Stream(SEND);
    run Stream(RECEIVE)
  }
}
