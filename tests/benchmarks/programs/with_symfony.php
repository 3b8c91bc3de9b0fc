<?php
// Symfony Messenger with its Doctrine transport: with_symfony.php load JOBS | work
// It has no kernel, logger or event listeners, which favours it.

use Doctrine\DBAL\DriverManager;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineTransport;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\PostgreSqlConnection;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\MessageBus;
use Symfony\Component\Messenger\Middleware\HandleMessageMiddleware;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;
use Symfony\Component\Messenger\Worker;

require 'Doctrine/DBAL/autoload.php';
require 'Symfony/Component/Messenger/autoload.php';
require __DIR__ . '/tally.php';

final class Noop
{
    public function __construct(public int $n) {}
}

// libpq finds the host and the user in the environment.
$database = DriverManager::getConnection(['driver' => 'pdo_pgsql', 'dbname' => getenv('PGDATABASE'), 'user' => getenv('PGUSER')]);
$connection = new PostgreSqlConnection(PostgreSqlConnection::buildConfiguration('doctrine://default'), $database);
$transport = new DoctrineTransport($connection, new PhpSerializer());

if ($argv[1] === 'load') {
    $transport->setup();
    $database->beginTransaction();
    for ($n = 0; $n < $argv[2]; $n++) {
        $transport->send(new Envelope(new Noop($n)));
    }
    $database->commit();
} else {
    $handlers = new HandlersLocator([Noop::class => [fn (Noop $message) => tick()]]);
    (new Worker(['default' => $transport], new MessageBus([new HandleMessageMiddleware($handlers)])))->run();
}
