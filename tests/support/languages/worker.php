<?php
// The cases of tests/daemon/test_helpers.py. worker.mjs has the same ones.
require __DIR__ . '/../../../queued/helpers/queued.php';

function note(string $what): string
{
    file_put_contents('calls', "$what\n", FILE_APPEND);
    return $what;
}

$cases = [
    'echo' => fn ($value) => $value,
    'pid' => fn () => getmypid(),
    'throw' => function () {
        throw new DomainException("secret \xff");
    },
    'exit' => fn () => exit(0),
    'fatal' => function () {
        ini_set('memory_limit', '8M');
        for ($all = [];; $all = [$all, str_repeat('x', 100)]);
    },
    'fail' => fn ($_, $job) => $job->attempt < 2 ? Queued\fail('Busy') : Queued\success('Done', 2),
    'unstorable' => fn () => "\xff",
    'unstorable step' => fn ($_, $job) => $job->step('bad', fn () => NAN),
    'twice' => fn ($_, $job) => [$job->step('a', 'pi'), $job->step('a', 'pi')],
    'print' => function () {
        ob_start();
        @trigger_error('only a warning', E_USER_WARNING);
        echo str_repeat("line\n", 40000), "last\n";
    },
    'cancel' => function ($_, $job) {
        $job->progress('waiting', 40);
        while (!$job->cancelRequested()) {
            usleep(5000);
        }
        try {
            $job->step('never', 'note', 'never');
        } finally {
            $job->step('clean', 'note', 'clean');
        }
    },
    'flow' => function ($value, $job) {
        $kept = $job->step('keep', fn () => note('keep') ? $value : null);
        try {
            $job->step('charge', function () {
                throw new DomainException(note('declined'));
            });
        } catch (DomainException $error) {
            $declined = $error->getMessage();
        }
        try {
            $rested = $job->step('rest', function () use ($job) {
                try { $job->sleep('nap', '1ms'); } catch (Throwable $_) { return false; }
                return true;
            });
            if (!$rested) return 'The step hid its suspension.';
        } catch (Throwable $_) {
            return 'swallowed';
        } finally {
            $job->step('after', 'note', 'after');
        }
        try {
            $job->waitSignal('late', '1ms');
        } catch (Queued\WaitTimeout $_) {
            return [$kept, $declined, $job->waitSignal('go')];
        }
    },
];
$handler = fn (array $payload, $job) => $cases[$payload['do'] ?? 'echo']($payload['value'] ?? null, $job);
Queued\run(['stays' => $handler, 'once' => $handler]);
