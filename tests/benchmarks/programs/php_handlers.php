<?php
// A persistent program for queued. With "mail", it boots as slowly as a framework, and prints.

require __DIR__ . '/../../../queued/helpers/queued.php';
require __DIR__ . '/tally.php';

$isMail = ($argv[1] ?? '') === 'mail';
$booted = hrtime(true) + ($isMail ? 150_000_000 : 0);
while (hrtime(true) < $booted); // A boot keeps the processor busy.

Queued\run(['noop' => function (array $payload) use ($isMail) {
    tick();
    if ($isMail) {
        echo "Sent mail $payload[n]\n";
    }
}]);
